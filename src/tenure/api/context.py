"""`Context`, which owns devices and providers, and makes eager tensors."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tenure.api.functions import FunctionLibrary, Name, identify
from tenure.core.devices import Device, DeviceList
from tenure.core.errors import InvalidArgument
from tenure.eager.groups import Group
from tenure.eager.local import LocalDispatcher
from tenure.eager.operators import Operators
from tenure.eager.tensors import CopyPolicy, Dispatcher, Tensor, checked_policy
from tenure.engine.provider_choice import Options, ProviderList, choose_providers
from tenure.engine.resources import Resources
from tenure.plan.functions import reachable


class Context:
    """The devices, providers and functions that sessions and eager tensors share.

    Its sessions and tensors keep a context alive. Closing it closes its sessions first.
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
        policy, choice = checked_policy(copy_policy), choose_providers(providers, provider_options)
        self._functions = FunctionLibrary()
        self.resources = Resources("the context", cpu_devices, choice)  # for Tenure's own use
        try:
            self._dispatcher = self._new_dispatcher(policy)
        except BaseException:
            self.close()
            raise

    @property
    def devices(self) -> DeviceList:
        """The CPU devices, and then any GPUs. The list stays readable after the context closes.

        In a cluster it is a snapshot: the device of a worker's replacement has another incarnation.
        """
        return self.resources.devices

    @property
    def functions(self) -> FunctionLibrary:
        """The function library. Changes to it reach `call`, and sessions that load afterwards."""
        return self._functions

    @property
    def ops(self) -> Operators:
        return Operators(self._dispatcher)

    def tensor(
        self, data: Any, device: str | Device | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """Make a tensor from a copy of an array, nested lists, or anything with `__dlpack__`."""
        return self._dispatcher.place(data, device, None if dtype is None else np.dtype(dtype))

    def call(self, name: Name, /, *inputs: Any, **keywords: Any) -> list[Tensor]:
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
        return self._dispatcher.call(callee, functions, inputs, keywords)

    def group(self, devices: Sequence[str | Device] | None = None) -> Group:
        """Make a group for collectives, of these CPU devices in this order, or of them all."""
        with self.resources.owner.lease():
            members = self.resources.cpus if devices is None else map(self.resources.find, devices)
            return Group(self._dispatcher, [*members])

    def copy_policy(self, policy: CopyPolicy) -> AbstractContextManager[None]:
        """Use another policy on this thread, for the length of the block."""
        return self._dispatcher.copy_policy(policy)

    def close(self, *, cancel: bool = False) -> None:
        """Refuse new work, wait for what is under way or cancel it, and free all. Repeatable."""
        self.resources.owner.close(cancel=cancel)

    def __enter__(self) -> Self:
        with self.resources.owner.lease():
            return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_dispatcher(self, policy: CopyPolicy) -> Dispatcher:
        return LocalDispatcher(self.resources, policy)
