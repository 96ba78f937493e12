"""onnxruntime's `OrtValue`: a tensor, on the host or on a device, a container, or nothing."""

from __future__ import annotations

import ctypes
import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from tenure.core import dlpack
from tenure.core.budget import afford
from tenure.core.dtypes import BY_CODE, CODES, STRING, TYPE_NAMES, Array, DType, matching
from tenure.core.errors import BindingFailed
from tenure.engine.accelerators import memory_named, shared_on_device
from tenure.plan.device_memory import DeviceArray, DeviceMemory

# onnxruntime packs several of these into a byte, while NumPy gives each a byte of its own.
_PACKED = matching("(u?int|float)[246](_|$)")


class Address(int):
    """A tensor's address, which keeps the tensor alive for as long as it, or a binding, lives."""

    owner: Array | DeviceArray


class OrtValue:
    """A value for a session. It shares, and keeps alive, the tensor that it was made from."""

    __slots__ = ("__weakref__", "_declared", "content")

    def __init__(self, content: Any = None, declared: str = "") -> None:
        self.content = content
        self._declared = declared  # the model's name for a type that the content does not show

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """Wrap an array. It is copied only if it is not row-major, or goes to a device."""
        if not isinstance(numpy_obj, np.ndarray):
            raise BindingFailed(
                f"an OrtValue is made from an array, not {type(numpy_obj).__name__}"
            )
        dtype = STRING if numpy_obj.dtype.kind in "UST" else _element_dtype(numpy_obj.dtype)
        array = np.asarray(numpy_obj, dtype, order="C").view()
        return cls(placed(array, memory_named(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        """Read the array's bits as another element type of the same size, such as bfloat16."""
        array, dtype = cls.ortvalue_from_numpy(data).numpy(), _element_dtype(onnx_element_type)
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
        """Allocate a tensor of zeros, or of empty strings."""
        lengths, dtype = _lengths(shape), _element_dtype(element_type)
        afford(lengths, dtype)
        blank = np.full(lengths, "", dtype) if dtype == STRING else np.zeros(lengths, dtype)
        return cls.ortvalue_from_numpy(blank, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        """Share a tensor that has `__dlpack__`, or the one in a DLPack capsule."""
        tensor = data if hasattr(data, "__dlpack__") else dlpack.Capsule(data)
        if (on_device := shared_on_device(tensor)) is not None:
            return cls(on_device)
        return cls.ortvalue_from_numpy(dlpack.to_array(tensor))

    @property
    def tensor(self) -> Array | DeviceArray:
        if not self.is_tensor():
            held = f"a {self.data_type()}" if self.has_value() else "no value"
            raise BindingFailed(f"this OrtValue holds {held}, not a tensor")
        tensor: Array | DeviceArray = self.content
        return tensor

    @property
    def on_device(self) -> DeviceArray | None:
        return self.content if isinstance(self.content, DeviceArray) else None

    def numpy(self) -> Array:
        """The tensor as an array: a view, or a copy if it is on a device."""
        return np.asarray(self.tensor).view()

    def shape(self) -> list[int]:
        return list(self.tensor.shape)

    def data_type(self) -> str:
        if self.is_tensor():
            return TYPE_NAMES[self.content.dtype]
        if self.is_tensor_sequence() and self.content:
            return f"seq({TYPE_NAMES[self.content[0].dtype]})"
        return self._declared

    def element_type(self) -> int:
        """The element type, as a number in `onnx.TensorProto`."""
        name = self.data_type()
        for dtype, tensor in TYPE_NAMES.items():
            if name in (tensor, f"seq({tensor})"):
                return CODES[dtype]
        raise BindingFailed(f"this OrtValue holds no tensors, but {name or 'nothing'}")

    def device_name(self) -> str:
        return self.on_device.memory.kind.label if self.on_device else "cpu"

    def data_ptr(self) -> int:
        tensor = self.tensor
        address = Address(tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.address)
        address.owner = tensor
        return address

    def tensor_size_in_bytes(self) -> int:
        return self.tensor.nbytes

    def has_value(self) -> bool:
        return self.content is not None

    def is_tensor(self) -> bool:
        return isinstance(self.content, np.ndarray | DeviceArray)

    def is_tensor_sequence(self) -> bool:
        if not isinstance(self.content, list) or "map(" in self._declared:
            return False
        return all(isinstance(item, np.ndarray) for item in self.content)

    def is_sparse_tensor(self) -> bool:
        return False

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Overwrite the tensor with data of the same type and size, in any shape."""
        old, new = self.tensor, data.tensor if isinstance(data, OrtValue) else np.asarray(data)
        if (new.dtype, new.size) != (old.dtype, old.size):
            raise BindingFailed(
                f"this OrtValue holds {old.size} of {old.dtype}, not {new.size} of {new.dtype}"
            )
        if isinstance(old, DeviceArray):
            old.assign(new)
        elif old.flags.writeable:
            old[...] = np.asarray(new).reshape(old.shape)
        else:
            raise BindingFailed("this OrtValue was made from a read-only array")

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.tensor, dtype, copy=copy)

    def __dlpack__(self, **keywords: Any) -> Any:
        return dlpack.to_capsule(self.tensor, **keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.tensor.__dlpack_device__()


def at_address(
    address: int, element_type: DTypeLike | int, shape: Sequence[int], memory: DeviceMemory | None
) -> OrtValue:
    """Wrap a buffer. The caller keeps it alive, unless its address is from `OrtValue.data_ptr`."""
    lengths, dtype = _lengths(shape), _element_dtype(element_type)
    _check_plain(dtype)
    size = math.prod(lengths) * dtype.itemsize
    owner = address.owner if isinstance(address, Address) else None
    if owner is not None:
        _check_owner(owner, memory, size, f"{dtype} of shape {lengths}")
    if not size:
        return OrtValue(placed(np.empty(lengths, dtype), memory))
    if (start := operator.index(address)) <= 0:
        raise BindingFailed(f"{address} is not the address of a buffer")
    if isinstance(owner, np.ndarray):
        return OrtValue(np.ndarray(lengths, dtype, owner.reshape(-1).view(np.uint8)))
    if memory is None:
        raw = memoryview((ctypes.c_char * size).from_address(start))
        return OrtValue(np.frombuffer(raw, dtype).reshape(lengths))
    _check_held(dtype, memory)
    if start % dtype.itemsize:  # a device's kernel would fault
        raise BindingFailed(f"the address {start:#x} is not aligned for {dtype}")
    return OrtValue(memory.at_address(start, dtype, lengths, owner))


def _check_owner(
    owner: Array | DeviceArray, memory: DeviceMemory | None, size: int, subject: str
) -> None:
    _check_plain(owner.dtype)
    actual = owner.memory.device if isinstance(owner, DeviceArray) else "the CPU"
    if actual != (claimed := memory.device if memory else "the CPU"):
        raise BindingFailed(f"the OrtValue at that address is on {actual}, not on {claimed}")
    if size > owner.nbytes:
        raise BindingFailed(
            f"{subject} takes {size} bytes, but the OrtValue at that address has {owner.nbytes}"
        )


def placed(content: Any, memory: DeviceMemory | None) -> Any:
    """Move a value to a device's memory, or for None the host's, unless it is there already."""
    if memory is None:
        return content.numpy() if isinstance(content, DeviceArray) else content
    if not isinstance(content, np.ndarray | DeviceArray):
        raise BindingFailed(f"only tensors can be kept on {memory.kind.label!r}")
    _check_held(content.dtype, memory)
    return memory.receive(content)


def _check_held(dtype: DType, memory: DeviceMemory) -> None:
    if not memory.holds(dtype):
        raise BindingFailed(f"a {TYPE_NAMES[dtype]} cannot be kept on {memory.kind.label!r}")


def _element_dtype(element_type: Any) -> DType:
    """The dtype for a NumPy type, or for a number in `onnx.TensorProto`."""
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
