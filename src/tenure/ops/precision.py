"""Working precision: narrow floats are computed in float32, and rounded once at the end."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tenure.core.dtypes import FLOAT32, FLOAT64, NARROW_FLOATS, Array, DType, matching
from tenure.core.system.imports import atomic_import

# Types of a byte or less, for storage. NumPy's own arithmetic on them is slow, or missing.
SMALL_FLOATS = matching("float[468]_")
SMALL_INTEGERS = matching("u?int[24]$")
WIDE_AND_NARROW_FLOATS = matching("b?float(16|32|64)")


def is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def widen(x: Array) -> Array:
    """Convert narrow floats to float32 and sub-byte integers to int8, and leave the rest."""
    if x.dtype.itemsize > 2:
        return x
    if x.dtype in NARROW_FLOATS or x.dtype in SMALL_FLOATS:
        return x.astype(FLOAT32)
    return x.astype(np.int8) if x.dtype in SMALL_INTEGERS else x


def as_float(x: Array) -> Array:
    """Convert like `widen`, but integers become float64."""
    return x.astype(FLOAT64) if is_integer(x) else widen(x)


def narrow(result: ArrayLike, like: Array) -> Array:
    """Convert a result to an array with the dtype of `like`. Integers truncate and wrap."""
    return np.asarray(result).astype(like.dtype, copy=False)


@cache
def limits(dtype: DType) -> Any:
    """The `iinfo` or `finfo` of a dtype, including those that NumPy itself lacks."""
    if dtype.kind in "iu":
        return np.iinfo(dtype)
    with atomic_import():
        import ml_dtypes

    info: Any = ml_dtypes.iinfo if dtype in SMALL_INTEGERS else ml_dtypes.finfo
    return info(dtype)


def extremes(dtype: DType) -> tuple[float, float]:
    """The lowest and the highest value of a dtype, infinities included."""
    if dtype.kind == "b":
        return False, True
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -np.inf, np.inf


def finite_extremes(dtype: DType) -> Array:
    """The lowest and the highest finite value of a numeric dtype."""
    ends = np.array(extremes(dtype), dtype)
    return ends if is_integer(ends) else np.asarray(np.nextafter(ends, np.zeros_like(ends)))
