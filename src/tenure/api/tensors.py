"""Eager tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from tenure.api import dlpack
from tenure.core.dtypes import BOOL, CODES, FLOAT32, STRING, Array, DType
from tenure.core.errors import InvalidArgument
from tenure.runtime.device_memory import DeviceArray
from tenure.runtime.devices import Device

if TYPE_CHECKING:
    from tenure.api.context import Context


def _binary(name: str, *, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    def apply(self: Tensor, other: Any) -> Tensor:
        return self._apply(name, other, self) if swapped else self._apply(name, self, other)

    return apply


def _logical(name: str) -> Callable[..., Tensor]:
    def apply(self: Tensor, *others: Any) -> Tensor:
        return self._apply(name if self.dtype == BOOL else f"Bitwise{name}", self, *others)

    return apply


class Tensor:
    """An immutable value on one device of a context. Get one from `Context.tensor`.

    Its operators mean what ONNX's do: `/` on integers rounds towards zero, and dtypes must agree.
    """

    __slots__ = ("__weakref__", "_array", "_context", "_device")
    __array_ufunc__ = None  # so that `array + tensor` comes here too

    def __init__(self, array: Array | DeviceArray, device: Device, context: Context) -> None:
        self._array = array
        self._device = device
        self._context = context

    @property
    def device(self) -> str:
        """The full name of the device that computed it."""
        return self._device.name

    @property
    def backing_device(self) -> str:
        """The full name of the device whose memory holds it.

        That is the host's for a GPU's tensor of a dtype which the GPU lacks, such as strings.
        """
        is_here = self._device.type == "CPU" or self._on_device
        return (self._device if is_here else self._context._find(None)).name

    @property
    def _on_device(self) -> DeviceArray | None:
        if self._device.type == "CPU":
            return None
        return self._array if isinstance(self._array, DeviceArray) else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    def numpy(self) -> Array:
        """A copy, which belongs to the caller. It works after the context has closed, too."""
        array = self._array
        return array.numpy() if isinstance(array, DeviceArray) else array.copy()

    def to(self, device: str | Device) -> Tensor:
        """A copy on another device, or a tensor that shares this one's memory on the same."""
        context = self._context
        with context._resources.owner.lease():
            if (target := context._find(device)) is self._device:
                return Tensor(self._array, target, context)
            return context._copy_onto(target, self._array)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        view = np.asarray(self._array, copy=False if copy is False else None).view()
        view.flags.writeable = False
        return np.array(view, dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        """The consumer shares the tensor's memory, keeps it alive, and must not write to it."""
        return dlpack.to_capsule(self._array, **keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __bool__(self) -> bool:
        return bool(np.asarray(self._array))

    def __repr__(self) -> str:
        numbers = np.array2string(np.asarray(self._array), prefix="Tensor(")
        return f"Tensor({numbers}, {self.dtype}, {self.device})"

    def __neg__(self) -> Tensor:
        return self._apply("Neg", self)

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return ~self._apply("Equal", self, other)

    __hash__ = object.__hash__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tensor belongs to its context, and does not pickle: use .numpy()")

    def __rpow__(self, base: Any) -> Tensor:
        return self._apply("Pow", as_array(base, self.dtype), self)  # Pow keeps its base's dtype

    def __abs__(self) -> Tensor:
        return self._apply("Abs", self)

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __mod__, __rmod__ = _binary("Mod"), _binary("Mod", swapped=True)
    __pow__ = _binary("Pow")
    __eq__ = _binary("Equal")  # type: ignore[assignment]
    __matmul__, __rmatmul__ = _binary("MatMul"), _binary("MatMul", swapped=True)
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __and__ = __rand__ = _logical("And")
    __or__ = __ror__ = _logical("Or")
    __xor__ = __rxor__ = _logical("Xor")
    __invert__ = _logical("Not")

    def _apply(self, operator: str, *inputs: Any) -> Tensor:
        result: Tensor = getattr(self._context.ops, operator)(*inputs)
        return result


def as_array(given: Any, dtype: DType | None = None) -> Array:
    """A row-major array. Python's floats become float32, and nothing is silently truncated."""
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
