"""Narrow floats compute in float32, and are rounded once, at the end."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from tenure.core.dtypes import CODES, FLOAT32, FLOAT64, Array, DType

NARROW_FLOATS: tuple[DType, ...] = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))
# Types of a byte or less, for storage. NumPy's own arithmetic on them is slow, or missing.
SMALL_FLOATS = frozenset(d for d in CODES if d.itemsize == 1 and d.name.startswith("float"))
SMALL_INTEGERS = frozenset(d for d in CODES if d.name in ("int2", "uint2", "int4", "uint4"))

_WIDER: dict[DType, DType] = {
    **dict.fromkeys((*NARROW_FLOATS, *SMALL_FLOATS), FLOAT32),
    **dict.fromkeys(SMALL_INTEGERS, np.dtype(np.int8)),
}


def is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def widen(x: Array) -> Array:
    """Narrow floats as float32, integers of under a byte as int8, and anything else as it is."""
    return x.astype(_WIDER[x.dtype]) if x.dtype in _WIDER else x


def as_float(x: Array) -> Array:
    """`widen`, for formulas that leave the integers: those become float64."""
    return x.astype(FLOAT64) if is_integer(x) else widen(x)


def narrow(result: ArrayLike, like: Array) -> Array:
    """A result as an array with the dtype of `like`. Integers truncate and wrap."""
    return np.asarray(result).astype(like.dtype, copy=False)


def limits(dtype: DType) -> Any:
    """`iinfo` or `finfo`, also of the types that NumPy itself lacks."""
    integral = dtype.kind in "iu" or dtype in SMALL_INTEGERS
    info: Any = ml_dtypes.iinfo if integral else ml_dtypes.finfo
    return info(dtype)


def extremes(dtype: DType) -> tuple[float, float]:
    """The values below and above which a dtype has no others."""
    if dtype.kind == "b":
        return False, True
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -np.inf, np.inf


def finite_extremes(dtype: DType) -> Array:
    """The lowest and the highest finite value of a numeric dtype."""
    ends = np.array(extremes(dtype), dtype)
    return ends if is_integer(ends) else np.asarray(np.nextafter(ends, np.zeros_like(ends)))
