"""DLPack for arrays on the host, with bare capsules and the floats that NumPy lacks.

NumPy owns and frees the memory in both directions. A type such as bfloat16 passes through it as
unsigned integers, with the type code in the capsule changed on the way.
"""

import ctypes
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenure.core.dtypes import BY_TYPE_NAME, TYPE_NAMES, Array

# From `DLDataTypeCode` in dlpack.h.
_UNSIGNED = 1
_NARROW_FLOATS = {
    4: "tensor(bfloat16)",
    10: "tensor(float8e4m3fn)",
    11: "tensor(float8e4m3fnuz)",
    12: "tensor(float8e5m2)",
    13: "tensor(float8e5m2fnuz)",
    14: "tensor(float8e8m0)",
}
_NARROW_CODES = {name: code for code, name in _NARROW_FLOATS.items()}

_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"  # a consumer renames its capsule
_VERSION = (1, 1)
_READ_ONLY = 1  # a bit of `_VersionedHeader.flags`

_is_capsule_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Header(ctypes.Structure):
    """The start of a `DLTensor`."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


class _VersionedHeader(ctypes.Structure):
    """The start of a `DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Header),
    )


class Capsule:
    """A bare capsule, with the methods that consumers expect of a tensor."""

    def __init__(self, capsule: Any) -> None:
        header, _ = _read(capsule)
        self._capsule, self._device = capsule, (header.device_type, header.device_id)

    def __dlpack__(self, **keywords: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device


def to_array(tensor: Any) -> Array:
    """An array that shares the memory of anything that has `__dlpack__`."""
    if isinstance(tensor, np.ndarray):
        return tensor
    try:
        capsule = tensor.__dlpack__(max_version=_VERSION)
    except TypeError:  # the protocol's way to tell a producer from before version 1
        capsule = tensor.__dlpack__()
    header, read_only = _read(capsule)
    code = header.type_code
    if code in _NARROW_FLOATS:
        header.type_code = _UNSIGNED
    try:
        array = np.from_dlpack(Capsule(capsule))
    finally:
        header.type_code = code  # the array, or else the capsule, keeps the header alive
    if not (read_only or array.flags.writeable):
        array = _writeable(array)
    return array.view(BY_TYPE_NAME[_NARROW_FLOATS[code]]) if code in _NARROW_FLOATS else array


def asarray(given: Any) -> Array:
    """Convert to an array as `np.asarray` does, also from a tensor that offers only DLPack."""
    if not hasattr(given, "__dlpack__"):
        return np.asarray(given)
    if hasattr(given, "__array__"):
        with suppress(TypeError):  # PyTorch's refusal of a dtype that NumPy lacks
            return np.asarray(given)
    return to_array(given)


def to_capsule(tensor: Any, **keywords: Any) -> Any:
    """Export a capsule with `tensor.__dlpack__(**keywords)`, also for floats that NumPy lacks."""
    code = isinstance(tensor, np.ndarray) and _NARROW_CODES.get(TYPE_NAMES[tensor.dtype])
    if not code:
        return tensor.__dlpack__(**keywords)
    capsule = tensor.view(f"u{tensor.itemsize}").__dlpack__(**keywords)
    header, _ = _read(capsule)
    header.type_code = code
    return capsule


def _read(capsule: Any) -> tuple[_Header, bool]:
    """A capsule's tensor header, in place, and whether the producer forbids writing."""
    if _is_capsule_named(capsule, _LEGACY):
        return _Header.from_address(_capsule_pointer(capsule, _LEGACY)), False
    if not _is_capsule_named(capsule, _VERSIONED):
        raise TypeError(
            "expected a tensor that has __dlpack__, or a DLPack capsule that has not been used, "
            f"but got this {type(capsule).__name__}"
        )
    versioned = _VersionedHeader.from_address(_capsule_pointer(capsule, _VERSIONED))
    if versioned.major != _VERSION[0]:
        raise BufferError(f"version {versioned.major} of DLPack is not supported")
    return versioned.tensor, bool(versioned.flags & _READ_ONLY)


def _writeable(array: Array) -> Array:
    """A writable view. NumPy may import a tensor as read-only, which rules out binding it."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
