"""The error function, which NumPy lacks.

The standard library gives erf and erfc on a fine grid, and a Taylor series covers the step from the
nearest grid point. Results are within 8 ULPs of the standard library's in float64, tails included,
and within 1 in float32.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from tenure.core.dtypes import FLOAT64, Array

_POINTS_PER_UNIT = 256  # a power of two, so that grid points and their squares are exact
_LIMIT = 28  # from here on erfc is zero, even in float64
_FLOAT64_TERMS = 10
_FLOAT32_TERMS = 4


class _Grid(NamedTuple):
    erf: Array
    erfc: Array
    taylor: list[Array]  # the coefficients of step, step ** 2, ... in the series of erf


def erf(x: Array) -> Array:
    nearest, rise = _from_grid(x)
    return np.asarray(np.copysign(_grid().erf[nearest] + rise, x), x.dtype)


def erfc(x: Array) -> Array:
    """1 - erf(x), without the cancellation."""
    nearest, rise = _from_grid(x)
    tail = _grid().erfc[nearest] - rise
    return np.asarray(np.where(x < 0, 2 - tail, tail), x.dtype)


def _from_grid(x: Array) -> tuple[Array, Array]:
    """The index of the grid point nearest to |x|, and how much erf rises from there to |x|."""
    magnitude = np.minimum(np.abs(x), _LIMIT, dtype=FLOAT64)
    # `fmin` gives NaN an index; the step stays NaN.
    nearest = np.rint(np.fmin(magnitude, _LIMIT) * _POINTS_PER_UNIT).astype(np.intp)
    step = magnitude - nearest / _POINTS_PER_UNIT
    terms = _FLOAT64_TERMS if x.dtype == FLOAT64 else _FLOAT32_TERMS
    rise = np.zeros(x.shape)
    for coefficients in reversed(_grid().taylor[:terms]):
        rise += coefficients[nearest]
        rise *= step
    return nearest, rise


@cache
def _grid() -> _Grid:
    points = np.arange(_LIMIT * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    # Differentiating erf'' = -2x erf' gives each derivative from the two before it.
    previous, derivative = np.zeros_like(points), 2 / math.sqrt(math.pi) * np.exp(-points * points)
    taylor = []
    for order in range(1, _FLOAT64_TERMS + 1):
        taylor.append(derivative / math.factorial(order))
        previous, derivative = derivative, -2 * (points * derivative + (order - 1) * previous)
    return _Grid(np.vectorize(math.erf)(points), np.vectorize(math.erfc)(points), taylor)
