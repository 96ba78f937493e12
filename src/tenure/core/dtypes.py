"""ONNX's element types as NumPy dtypes, without importing `onnx`.

`ml_dtypes` takes most of a second to import, so that waits until one of its types is needed.
Iterating over a table, or over a `Family` with such a type, imports it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from functools import cache, lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from tenure.core.lazy import lazy
from tenure.core.system.imports import atomic_import

K = TypeVar("K")
V = TypeVar("V")
Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype(np.bool_)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)
FLOAT16: DType = np.dtype(np.float16)

# The number in TensorProto.DataType, the name inside `tensor(...)`, and that of the dtype.
_ELEMENT_TYPES: tuple[tuple[int, str, str], ...] = (
    (1, "float", "float32"),
    (2, "uint8", "uint8"),
    (3, "int8", "int8"),
    (4, "uint16", "uint16"),
    (5, "int16", "int16"),
    (6, "int32", "int32"),
    (7, "int64", "int64"),
    (8, "string", "object"),
    (9, "bool", "bool"),
    (10, "float16", "float16"),
    (11, "double", "float64"),
    (12, "uint32", "uint32"),
    (13, "uint64", "uint64"),
    (14, "complex64", "complex64"),
    (15, "complex128", "complex128"),
    (16, "bfloat16", "bfloat16"),
    (17, "float8e4m3fn", "float8_e4m3fn"),
    (18, "float8e4m3fnuz", "float8_e4m3fnuz"),
    (19, "float8e5m2", "float8_e5m2"),
    (20, "float8e5m2fnuz", "float8_e5m2fnuz"),
    (21, "uint4", "uint4"),
    (22, "int4", "int4"),
    (23, "float4e2m1", "float4_e2m1fn"),
    (24, "float8e8m0", "float8_e8m0fnu"),
    (25, "uint2", "uint2"),
    (26, "int2", "int2"),
    (27, "float6e2m3", "float6_e2m3fn"),
    (28, "float6e3m2", "float6_e3m2fn"),
)

_LAST_OF_NUMPY = 15


@cache
def _named(name: str) -> DType:
    if name in (own for _, _, own in _ELEMENT_TYPES[:_LAST_OF_NUMPY]):
        return np.dtype(name)
    with atomic_import():
        import ml_dtypes

    dtype: DType = np.dtype(getattr(ml_dtypes, name))
    return dtype


@lru_cache
def name_of(dtype: DType) -> str:
    """A dtype's name, cached because NumPy takes microseconds to format it."""
    return dtype.name if dtype.isnative else dtype.str


class Family(Set[DType]):
    """A set of dtypes, given by name so that membership tests need no `ml_dtypes`."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def __contains__(self, dtype: object) -> bool:
        return isinstance(dtype, np.dtype) and name_of(dtype) in self._names

    def __iter__(self) -> Iterator[DType]:
        return map(_named, self._names)

    def __len__(self) -> int:
        return len(self._names)

    @property
    def codes(self) -> tuple[int, ...]:
        return tuple(code for code, _, name in _ELEMENT_TYPES if name in self._names)

    @classmethod
    def _from_iterable(cls, members: Iterable[V]) -> frozenset[V]:
        return frozenset(members)


class _Table(Mapping[K, V]):
    def __init__(self, entry: Callable[[int, str, DType], tuple[K, V]]) -> None:
        self._entry = entry
        self._common = self._first(_LAST_OF_NUMPY)

    @lazy
    def _all(self) -> dict[K, V]:
        return self._first(len(self))

    def _first(self, count: int) -> dict[K, V]:
        rows = _ELEMENT_TYPES[:count]
        return dict(self._entry(code, f"tensor({n})", _named(own)) for code, n, own in rows)

    def __getitem__(self, key: K) -> V:
        return (self._common if key in self._common or not key else self._all)[key]

    def __iter__(self) -> Iterator[K]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(_ELEMENT_TYPES)


BY_CODE: Mapping[int, DType] = _Table(lambda code, _, dtype: (code, dtype))
CODES: Mapping[DType, int] = _Table(lambda code, _, dtype: (dtype, code))
TYPE_NAMES: Mapping[DType, str] = _Table(lambda _, name, dtype: (dtype, name))
BY_TYPE_NAME: Mapping[str, DType] = _Table(lambda _, name, dtype: (name, dtype))


def matching(pattern: str) -> Family:
    """The element types whose dtypes' names begin with this regular expression."""
    return Family(*(name for _, _, name in _ELEMENT_TYPES if re.match(pattern, name)))


BYTES = np.dtype(np.uint8), np.dtype(np.int8)
NARROW_FLOATS = Family("float16", "bfloat16")
SUMMED_IN_FLOAT32 = Family("float32", "float16", "bfloat16")
