"""A context: devices, providers and a function library, for sessions and eager tensors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike

from tenure.api.accelerators import accelerators, on_the_host, shared_on_device
from tenure.api.eager import Eager, Operators
from tenure.api.functions import FunctionLibrary, identify
from tenure.api.groups import Group
from tenure.api.resources import Options, ProviderChoice, ProviderList, Resources, choose_providers
from tenure.api.tensors import Tensor, as_array
from tenure.core.dtypes import Array
from tenure.core.errors import InvalidArgument
from tenure.core.lazy import lazy
from tenure.providers.contract import Provider
from tenure.runtime.device_memory import DeviceArray, DeviceMemory
from tenure.runtime.devices import Device, DeviceList, listed
from tenure.runtime.functions import reachable

if TYPE_CHECKING:
    from tenure.api.functions import Name

CopyPolicy: TypeAlias = Literal["silent", "explicit"]


class Context:
    """Its sessions and tensors keep it alive. Closing it closes its sessions first.

    An operator copies an input from another device by itself if `copy_policy` is "silent", and
    refuses it if that is "explicit".
    """

    def __init__(
        self,
        cpu_devices: int = 1,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
        *,
        copy_policy: CopyPolicy = "silent",
    ) -> None:
        self._policy, self._this_thread = _checked(copy_policy), threading.local()
        self._choice = choose_providers(providers, provider_options)
        self._functions, self._eager = FunctionLibrary(), Eager()
        self._resources = Resources("the context", cpu_devices)
        self._resources.owner.close_with(self)

    @property
    def devices(self) -> DeviceList:
        """The CPU devices, and then any GPUs. The list stays readable after the context closes."""
        return self._devices

    @property
    def functions(self) -> FunctionLibrary:
        """Changes reach `call`, and sessions that load afterwards."""
        return self._functions

    @property
    def ops(self) -> Operators:
        return Operators(self)

    def tensor(
        self, data: Any, device: str | Device | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """A copy of an array, of nested lists, or of anything that has `__dlpack__`."""
        with self._resources.owner.lease():
            target = self._find(device)
            given = data._on_device if isinstance(data, Tensor) else shared_on_device(data)
            if given is None or (dtype is not None and given.dtype != np.dtype(dtype)):
                converted = as_array(given or data, None if dtype is None else np.dtype(dtype))
                return self._copy_onto(target, converted)
            return self._copy_onto(target, given)

    def call(self, name: "Name", /, *inputs: Any, **keywords: Any) -> list[Tensor]:
        """Call a function of `functions`. Keywords are its attributes, `device` and `timeout`."""
        callee = identify(name)
        functions = reachable(self._functions.snapshot(), [callee])
        if not functions:
            raise InvalidArgument(f"there is no function {callee}, only {[*self._functions]}")
        signature = functions[callee].signature
        unknown = keywords.keys() - signature.attributes - {"device", "timeout"}
        if unknown or len(inputs) > signature.inputs:
            given = f"{len(inputs)} inputs and {sorted(keywords)}"
            raise InvalidArgument(f"{callee} has {signature}, but was given {given}")
        return self._eager.call(self, callee, functions, inputs, keywords)

    def group(self, devices: Sequence[str | Device] | None = None) -> Group:
        """These CPU devices in this order, or all of them."""
        with self._resources.owner.lease():
            return Group(self, self._cpus if devices is None else [*map(self._find, devices)])

    @contextmanager
    def copy_policy(self, policy: CopyPolicy) -> Iterator[None]:
        """Use another policy on this thread, for the length of the block."""
        before = getattr(self._this_thread, "policy", self._policy)
        self._this_thread.policy = _checked(policy)
        try:
            yield
        finally:
            self._this_thread.policy = before

    def close(self, *, cancel: bool = False) -> None:
        """Refuse new work, wait for what is under way or cancel it, and free all. Repeatable."""
        self._resources.owner.close(cancel=cancel)

    def __enter__(self) -> Self:
        with self._resources.owner.lease():
            return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _cpus(self) -> DeviceList:
        return self.devices if self._resources.site else self._resources.devices

    @lazy
    def _accelerators(self) -> dict[Device, ProviderChoice]:
        """Looking for them may import PyTorch, so only what needs one does it."""
        return accelerators(self._cpus[0], self._choice)

    @lazy
    def _devices(self) -> DeviceList:
        return DeviceList([*self._cpus, *self._accelerators])

    def _find(self, name: str | Device | None) -> Device:
        with suppress(InvalidArgument):
            return self._cpus[0] if name is None else self._cpus.find(name)
        return self.devices.find(name or "")

    def _providers_for(
        self, given: ProviderChoice | None, devices: Sequence[str | Device] | None
    ) -> ProviderChoice:
        """A session's. If its devices are a GPU, that one's provider comes first."""
        choice = given or self._choice
        for device in map(self._find, listed(devices) or ()):
            if device.type != "CPU":
                own = accelerators(self._cpus[0], self._choice | choice)
                return {**next(own[d] for d in own if d.name == device.name), **on_the_host(choice)}
        return choice

    def _providers_on(self, device: Device) -> dict[str, Provider]:
        """An eager call's."""
        own = {} if device.type == "CPU" else self._accelerators[device]
        return self._resources.providers(own | on_the_host(self._choice))

    def _memory_of(self, device: Device) -> DeviceMemory | None:
        if device.type == "CPU":
            return None
        return next(iter(self._providers_on(device).values())).memory

    def _copy_onto(self, device: Device, array: Array | DeviceArray) -> Tensor:
        memory = self._memory_of(device)
        if memory is not None and memory.holds(array.dtype):
            there = memory.receive(array)
            return Tensor(there.copy() if there is array else there, device, self)
        return Tensor(
            array.numpy() if isinstance(array, DeviceArray) else array.copy(), device, self
        )

    def _fetch(self, given: Any, device: Device) -> Tensor:
        """An input, on the device that needs it."""
        if not isinstance(given, Tensor):
            return Tensor(as_array(given), device, self)
        self._check_movable(given, device)
        return given.to(device)

    def _check_movable(self, given: Tensor, device: Device) -> None:
        if given._context is not self:
            raise InvalidArgument(
                "a tensor belongs to another context: copy it with context.tensor"
            )
        if (
            given.device != device.name
            and getattr(self._this_thread, "policy", self._policy) == "explicit"
        ):
            raise InvalidArgument(
                f"a tensor is on {given.device}, but is needed on {device.name}. "
                "The copy policy is 'explicit', so move it with .to(device)."
            )


def _checked(policy: CopyPolicy) -> CopyPolicy:
    if policy not in get_args(CopyPolicy):
        raise InvalidArgument(f"a copy policy is 'silent' or 'explicit', not {policy!r}")
    return policy
