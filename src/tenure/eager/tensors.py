"""Eager tensors, and the interface of what computes on them."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NoReturn, Protocol, TypeAlias, get_args

import numpy as np

from tenure.core import dlpack
from tenure.core.cancellation import Cancellation
from tenure.core.devices import Device
from tenure.core.dtypes import BOOL, CODES, FLOAT32, STRING, Array, DType
from tenure.core.errors import InvalidArgument
from tenure.distributed.collectives.requests import Operation
from tenure.distributed.device_group import DeviceGroup
from tenure.engine.resources import Resources
from tenure.plan.device_memory import DeviceArray
from tenure.plan.functions import Definitions, FunctionId

CopyPolicy: TypeAlias = Literal["silent", "explicit"]


class Storage(Protocol):
    """A tensor's elements: an array on the host, on a GPU or on a worker."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __dlpack_device__(self) -> tuple[int, int]: ...


class Dispatcher(ABC):
    """Performs a context's eager calls. The context stays open while its dispatcher lives."""

    def __init__(self, resources: Resources, policy: CopyPolicy) -> None:
        self.resources = resources
        self._policy, self._this_thread = policy, threading.local()
        resources.owner.close_with(self)

    @abstractmethod
    def place(self, data: Any, device: str | Device | None, dtype: DType | None) -> Tensor:
        """Copy data into a new tensor."""

    @abstractmethod
    def move(self, tensor: Tensor, device: str | Device) -> Tensor:
        """Copy a tensor of this context to a device, unless it is there already."""

    @abstractmethod
    def call(
        self,
        callee: FunctionId,
        functions: Definitions,
        inputs: Sequence[Any],
        attributes: dict[str, Any],
    ) -> list[Tensor]:
        """Call an operator or a function. `functions` holds that function and all it calls."""

    @abstractmethod
    def collective(
        self, group: DeviceGroup, operation: Operation, tensors: Sequence[Any], stop: Cancellation
    ) -> list[Tensor]:
        """Perform a collective operation on one tensor of each member."""

    @contextmanager
    def copy_policy(self, policy: CopyPolicy) -> Iterator[None]:
        before = getattr(self._this_thread, "policy", self._policy)
        self._this_thread.policy = checked_policy(policy)
        try:
            yield
        finally:
            self._this_thread.policy = before

    def _check_movable(self, given: Tensor, device: Device) -> None:
        if given.dispatcher is not self:
            raise InvalidArgument(
                "a tensor belongs to another context: copy it with context.tensor"
            )
        policy = getattr(self._this_thread, "policy", self._policy)
        if given.device != device.name and policy == "explicit":
            raise InvalidArgument(
                f"a tensor is on {given.device}, but is needed on {device.name}. "
                "The copy policy is 'explicit', so move it with .to(device)."
            )


def checked_policy(policy: CopyPolicy) -> CopyPolicy:
    if policy not in get_args(CopyPolicy):
        raise InvalidArgument(f"a copy policy is 'silent' or 'explicit', not {policy!r}")
    return policy


def _operator(name: str, *, swapped: bool = False) -> Callable[..., Tensor]:
    callee = FunctionId("", name)

    def apply(self: Tensor, *others: Any) -> Tensor:
        inputs = (*others, self) if swapped else (self, *others)
        return self.dispatcher.call(callee, {}, inputs, {})[0]

    return apply


def _logical(name: str) -> Callable[..., Tensor]:
    on_bools, on_integers = _operator(name), _operator(f"Bitwise{name}")
    return lambda self, *others: (on_bools if self.dtype == BOOL else on_integers)(self, *others)


_POWER, _NOT = _operator("Pow", swapped=True), _operator("Not")


class Tensor:
    """An immutable value on one device of a context. Get one from `Context.tensor`.

    Its operators mean what ONNX's do: `/` on integers rounds towards zero, and dtypes must agree.
    """

    __slots__ = ("__weakref__", "dispatcher", "location", "storage")  # for Tenure's own use
    __array_ufunc__ = None  # so that `array + tensor` comes here too

    def __init__(self, storage: Storage, location: Device, dispatcher: Dispatcher) -> None:
        self.storage = storage
        self.location = location
        self.dispatcher = dispatcher

    @property
    def device(self) -> str:
        """The full name of the device that computed it."""
        return self.location.name

    @property
    def backing_device(self) -> str:
        """The full name of the device whose memory holds it.

        That is the host's for a GPU's tensor of a dtype which the GPU lacks, such as strings.
        """
        is_here = self.location.type == "CPU" or isinstance(self.storage, DeviceArray)
        return (self.location if is_here else self.dispatcher.resources.find(None)).name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.storage.shape

    @property
    def dtype(self) -> DType:
        return self.storage.dtype

    def numpy(self) -> Array:
        """Copy the tensor into a new array. This works after the context has closed, too."""
        return np.array(self.storage, copy=True)

    def to(self, device: str | Device) -> Tensor:
        """Copy the tensor to a device. If it is there already, the result shares its memory."""
        return self.dispatcher.move(self, device)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        view = np.asarray(self.storage, copy=False if copy is False else None).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        """Share the tensor's memory. The consumer keeps it alive, and must not write to it."""
        return dlpack.to_capsule(self.storage, **keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.storage.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(np.asarray(self.storage))

    def __repr__(self) -> str:
        if not isinstance(self.storage, np.ndarray | DeviceArray):  # do not fetch it from a worker
            return f"Tensor(shape={self.shape}, {self.dtype}, {self.device})"
        numbers = np.array2string(np.asarray(self.storage), prefix="Tensor(")
        return f"Tensor({numbers}, {self.dtype}, {self.device})"

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return _NOT(self == other)

    __hash__ = object.__hash__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor belongs to its context, and does not pickle: use .numpy()")

    def __rpow__(self, base: Any) -> Tensor:
        return _POWER(self, as_array(base, self.dtype))  # Pow keeps its base's dtype

    __neg__, __abs__ = _operator("Neg"), _operator("Abs")
    __add__, __radd__ = _operator("Add"), _operator("Add", swapped=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    __mod__, __rmod__ = _operator("Mod"), _operator("Mod", swapped=True)
    __pow__ = _operator("Pow")
    __eq__ = _operator("Equal")  # type: ignore[assignment]
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", swapped=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__ = __rand__ = _logical("And")
    __or__ = __ror__ = _logical("Or")
    __xor__ = __rxor__ = _logical("Xor")
    __invert__ = _logical("Not")


def as_array(given: Any, dtype: DType | None = None) -> Array:
    """Convert to a row-major array. Python's floats become float32, and nothing is truncated."""
    kind = type(given).__name__
    try:
        array = dlpack.asarray(given)
        if array.dtype.kind in "UST":
            array, dtype = array.astype(str), STRING
        elif dtype is None:
            typed = hasattr(given, "__array__") or hasattr(given, "__dlpack__")
            dtype = FLOAT32 if array.dtype.kind == "f" and not typed else array.dtype
        converted = array.astype(dtype, order="C", copy=not array.flags.aligned)
    except (ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
        raise InvalidArgument(f"this {kind} cannot be made a tensor: {error}") from None
    if dtype not in CODES or (
        dtype == STRING and not all(isinstance(x, str) for x in converted.flat)
    ):
        raise InvalidArgument(f"ONNX has no element type for this {kind} of {dtype}")
    if dtype.kind in "iub" and array.dtype != dtype and not np.array_equal(array, converted):
        raise InvalidArgument(f"this {kind} has values that do not fit {dtype}")
    return converted
