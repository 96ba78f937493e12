"""How a session was asked to run: checked once, and plain enough to be pickled."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from tenure.api.context import Context
from tenure.api.options import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, SessionOptions
from tenure.core.devices import Device, DeviceName, listed, local_devices
from tenure.core.errors import InvalidArgument
from tenure.engine.plan_cache import PlanCache
from tenure.engine.provider_choice import ProviderChoice, choose_providers
from tenure.engine.resources import Resources
from tenure.engine.version import Setup
from tenure.jit.pool import POOL
from tenure.plan.splits import UNSPLIT, WAYS, Split, Way
from tenure.runtime.frame import Limits

_ENUMS = {
    "graph_optimization_level": GraphOptimizationLevel,
    "execution_mode": ExecutionMode,
    "execution_order": ExecutionOrder,
}


@dataclass(frozen=True)
class Settings:
    options: SessionOptions
    providers: ProviderChoice
    memory_limit: int | None
    cpu_devices: int  # of the context
    stages: list[str]  # the devices that it may run on
    split: Way | None = None

    @classmethod
    def of(
        cls,
        options: SessionOptions,
        providers: ProviderChoice,
        memory_limit: int | None,
        context: Context | None,
        devices: Sequence[str | Device] | None,
        split: Way | None,
    ) -> Self:
        options = copy.copy(options)
        options.validate()
        if split not in (None, *WAYS):
            raise InvalidArgument(f"split is {split!r}, but must be None or one of {list(WAYS)}")
        available = context.resources.cpus if context else local_devices(1)
        find, wanted = context.resources.find if context else available.find, listed(devices)
        found = [*(available if wanted is None else map(find, wanted))]
        if accelerators := [device.name for device in found if device.type != "CPU"]:
            if len(found) > 1:
                raise InvalidArgument(f"a model is split over CPU devices, not {accelerators[0]}")
            found = [available[0]]  # which directs it, and runs what its provider leaves
        names = [device.name for device in found]
        if not names or len(set(names)) != len(names):
            raise InvalidArgument(f"devices must be one or more different devices, not {names}")
        return cls(options, providers, memory_limit, len(available), names, split)

    def setup(self, resources: Resources, plan_cache: PlanCache) -> Setup:
        options = self.options
        limits = Limits(
            threads=POOL.grant(options.intra_op_num_threads),
            memory=self.memory_limit,
            checked=options.checks_kernels,
        )
        optimise = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        providers = resources.providers(self.providers)
        memory_limits = (self.memory_limit,) * len(self.stages)
        crowded = limits.threads * len(self.stages) > POOL.size_for(limits.threads)
        split = Split(self.split, memory_limits, threads=limits.threads, shares_threads=crowded)
        split = split if len(self.stages) > 1 else UNSPLIT
        setup = Setup(providers, self.stages, resources.group, limits, optimise, plan_cache, split)
        return (
            resources.backend.adapt(setup, options.intra_op_num_threads)
            if resources.backend
            else setup
        )

    def to_plain(self) -> dict[str, Any]:
        # The session's own weights have taken in those of the options.
        plain = asdict(replace(self, options=self.options.without_weights()))
        # It is restored in one process, even if its devices are a cluster's.
        names = map(DeviceName.parse, self.stages)
        local = local_devices(self.cpu_devices)
        plain["stages"] = [local[name.task or name.id or 0].name for name in names]
        plain["options"].update({name: int(plain["options"][name]) for name in _ENUMS})
        return plain

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        options = SessionOptions()
        for name, value in plain["options"].items():
            setattr(options, name, _ENUMS[name](value) if name in _ENUMS else value)
        providers = choose_providers(list(plain["providers"].items()), None)
        staged = {"split": "pipeline"} if len(plain["stages"]) > 1 else {}  # if it does not say
        return cls(**{**staged, **plain, "options": options, "providers": providers})
