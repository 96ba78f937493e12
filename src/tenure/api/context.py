"""A context: devices, providers and a function library, for sessions and eager tensors."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, get_args

import numpy as np
from numpy.typing import DTypeLike

from tenure.api.eager import Eager, Operators
from tenure.api.functions import FunctionLibrary, identify
from tenure.api.groups import Group
from tenure.api.resources import Options, ProviderChoice, ProviderList, Resources, choose_providers
from tenure.api.tensors import Tensor, as_array
from tenure.core.errors import InvalidArgument
from tenure.runtime.devices import Device, DeviceList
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
        """The list stays readable after the context has closed."""
        return self._resources.devices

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
            target = self.devices[0] if device is None else self.devices.find(device)
            array = as_array(data, None if dtype is None else np.dtype(dtype))
            return Tensor(array.copy(), target, self)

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
        """These devices in this order, or all of them."""
        with self._resources.owner.lease():
            return Group(
                self, self.devices if devices is None else [*map(self.devices.find, devices)]
            )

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

    def _providers_for(
        self, given: ProviderChoice | None, devices: Sequence[str | Device] | None
    ) -> ProviderChoice:
        return given or self._choice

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
