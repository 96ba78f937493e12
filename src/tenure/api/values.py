"""onnxruntime's `OrtValue`: a tensor, a container, or nothing, in the CPU's memory."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tenure.api.statuses import BindingFailed
from tenure.core.budget import afford
from tenure.core.dtypes import BY_CODE, CODES, STRING, TYPE_NAMES, Array, DType, matching

# onnxruntime packs several of these into a byte, while NumPy gives each a byte of its own.
_PACKED = matching("(u?int|float)[246](_|$)")


class Address(int):
    """A tensor's address, which keeps the tensor alive for as long as it, or a binding, lives."""

    owner: Array


class OrtValue:
    """It shares the memory of the array that it was made from, and keeps that alive."""

    __slots__ = ("__weakref__", "_content", "_declared")

    def __init__(self, content: Any = None, declared: str = "") -> None:
        self._content = content
        self._declared = declared  # the model's name for a type that the content does not show

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """An array that is not row-major is copied."""
        check_device(device_type)
        if not isinstance(numpy_obj, np.ndarray):
            raise BindingFailed(
                f"an OrtValue is made from an array, not {type(numpy_obj).__name__}"
            )
        dtype = STRING if numpy_obj.dtype.kind in "UST" else element_dtype(numpy_obj.dtype)
        return cls(np.asarray(numpy_obj, dtype, order="C").view())

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Read the array's bits as another element type of the same size, such as bfloat16."""
        array, dtype = cls.ortvalue_from_numpy(data).numpy(), element_dtype(onnx_element_type)
        if array.dtype != dtype:
            _check_plain(array.dtype, dtype)
            if array.itemsize != dtype.itemsize:
                raise BindingFailed(f"{array.dtype} and {dtype} differ in size")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> Self:
        """Filled with zeros, or with empty strings."""
        check_device(device_type)
        lengths, dtype = _lengths(shape), element_dtype(element_type)
        afford(lengths, dtype)
        return cls(np.full(lengths, "", dtype) if dtype == STRING else np.zeros(lengths, dtype))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> Array:
        """A view."""
        if not self.is_tensor():
            held = f"a {self.data_type()}" if self.has_value() else "no value"
            raise BindingFailed(f"this OrtValue holds {held}, not a tensor")
        view: Array = self._content.view()
        return view

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_type(self) -> str:
        if self.is_tensor():
            return TYPE_NAMES[self._content.dtype]
        if self.is_tensor_sequence() and self._content:
            return f"seq({TYPE_NAMES[self._content[0].dtype]})"
        return self._declared

    def element_type(self) -> int:
        """Its number in `onnx.TensorProto`."""
        name = self.data_type()
        for dtype, tensor in TYPE_NAMES.items():
            if name in (tensor, f"seq({tensor})"):
                return CODES[dtype]
        raise BindingFailed(f"this OrtValue holds no tensors, but {name or 'nothing'}")

    def device_name(self) -> str:
        return "cpu"

    def data_ptr(self) -> int:
        array = self.numpy()
        address = Address(array.ctypes.data)
        address.owner = array
        return address

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def has_value(self) -> bool:
        return self._content is not None

    def is_tensor(self) -> bool:
        return isinstance(self._content, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        if not isinstance(self._content, list) or "map(" in self._declared:
            return False
        return all(isinstance(item, np.ndarray) for item in self._content)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Copy in as many elements of the same type, in any shape."""
        old, new = self.numpy(), np.asarray(data)
        if (new.dtype, new.size) != (old.dtype, old.size):
            raise BindingFailed(
                f"this OrtValue holds {old.size} of {old.dtype}, not {new.size} of {new.dtype}"
            )
        if not old.flags.writeable:
            raise BindingFailed("this OrtValue was made from a read-only array")
        old[...] = new.reshape(old.shape)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self.numpy().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()


def at_address(address: int, element_type: DTypeLike | int, shape: Sequence[int]) -> OrtValue:
    """The caller keeps that memory alive, unless the address came from `OrtValue.data_ptr`."""
    lengths, dtype = _lengths(shape), element_dtype(element_type)
    _check_plain(dtype)
    size = math.prod(lengths) * dtype.itemsize
    if isinstance(address, Address):
        _check_plain(address.owner.dtype)
        if size > address.owner.nbytes:
            raise BindingFailed(
                f"{dtype} of shape {lengths} takes {size} bytes, "
                f"but the OrtValue at that address has {address.owner.nbytes}"
            )
        return OrtValue(np.ndarray(lengths, dtype, address.owner.reshape(-1).view(np.uint8)))
    if not size:
        return OrtValue(np.empty(lengths, dtype))
    if operator.index(address) <= 0:
        raise BindingFailed(f"{address} is not the address of a buffer")
    memory = (ctypes.c_char * size).from_address(operator.index(address))
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(lengths))


def check_device(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise BindingFailed(f"values cannot be kept on {device_type!r}, only on 'cpu'")


def element_dtype(element_type: Any) -> DType:
    """From a NumPy type, or a number in `onnx.TensorProto`."""
    if isinstance(element_type, int):
        dtype = BY_CODE.get(element_type)
    else:
        dtype = None if element_type is None else np.dtype(element_type)
    if dtype is None or dtype not in CODES:
        raise BindingFailed(f"ONNX has no element type {element_type!r}")
    return dtype


def _check_plain(*dtypes: DType) -> None:
    for dtype in dtypes:
        if dtype == STRING or dtype in _PACKED:
            raise BindingFailed(
                f"a {TYPE_NAMES[dtype]} cannot be given as raw bytes. Pass an array of {dtype}."
            )


def _lengths(shape: Sequence[int]) -> tuple[int, ...]:
    lengths = tuple(map(operator.index, shape))
    if min(lengths, default=0) < 0:
        raise BindingFailed(f"the shape {lengths} has a negative length")
    return lengths
