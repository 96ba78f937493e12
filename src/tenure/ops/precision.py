"""Narrow floats compute in float32, and are rounded once, at the end."""

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike

from tenure.core.dtypes import FLOAT32, FLOAT64, Array, DType

NARROW_FLOATS: tuple[DType, ...] = (np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16))


def is_integer(x: Array) -> bool:
    return x.dtype.kind in "iu"


def widen(x: Array) -> Array:
    """Narrow floats as float32, and anything else as it is."""
    return x.astype(FLOAT32) if x.dtype in NARROW_FLOATS else x


def as_float(x: Array) -> Array:
    """`widen`, for formulas that leave the integers: those become float64."""
    return x.astype(FLOAT64) if is_integer(x) else widen(x)


def narrow(result: ArrayLike, like: Array) -> Array:
    """A result as an array with the dtype of `like`. Integers truncate and wrap."""
    return np.asarray(result).astype(like.dtype, copy=False)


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
