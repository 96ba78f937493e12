"""Operators that make a tensor from a description."""

import math

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import BY_CODE, CODES, FLOAT32, FLOAT64, INT64, NARROW_FLOATS, Array
from tenure.ops.arguments import check_same_dtype, check_shape, lengths, resolve_axis, scalar
from tenure.ops.casts import CASTABLE
from tenure.ops.precision import is_integer, narrow
from tenure.ops.registry import reference


@reference("ConstantOfShape", since=9)
def constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), FLOAT32) if value is None else scalar("value", value)
    afford(lengths("shape", shape), fill.dtype)
    return np.full(lengths("shape", shape), fill, fill.dtype)


@reference("EyeLike", since=9, choices={"dtype": CASTABLE})
def eye_like(x: Array, *, dtype: int | None = None, k: int = 0) -> Array:
    if x.ndim != 2:
        raise ValueError(f"the input must be a matrix, but has shape {x.shape}")
    rows, columns = x.shape
    return np.eye(rows, columns, k, x.dtype if dtype is None else BY_CODE[dtype])


@reference("Range", since=11, choices={"stash_type": (CODES[FLOAT32], CODES[FLOAT64])})
def range_(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    check_same_dtype(start, limit, delta)
    working = BY_CODE[stash_type] if start.dtype in NARROW_FLOATS else start.dtype
    first, end, step = (
        scalar(name, value).astype(working)
        for name, value in {"start": start, "limit": limit, "delta": delta}.items()
    )
    if step == 0:
        raise ValueError("delta must not be zero")
    if is_integer(start):  # in Python's integers, since the distance may not fit the type
        count = -((int(first) - int(end)) // int(step))
    elif math.isfinite(steps := float(end - first) / float(step)):
        count = math.ceil(steps)
    else:
        raise ValueError(f"the range from {first} to {end} by {step} has no finite length")
    afford((count,), INT64)
    return narrow(first + np.arange(max(count, 0)).astype(working) * step, start)


@reference("OneHot", since=11)
def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    return _one_hot(indices, depth, values, axis, from_the_back=True)


@reference("OneHot", since=9)
def one_hot_9(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Array:
    return _one_hot(indices, depth, values, axis, from_the_back=False)


def _one_hot(
    indices: Array, depth: Array, values: Array, axis: int, *, from_the_back: bool
) -> Array:
    """One-hot encode indices. An index out of range is no error: its whole row is off."""
    check_shape("values", values, (2,))
    axis = resolve_axis(axis, indices.ndim + 1)
    count = int(scalar("depth", depth).astype(INT64))
    if count < 0:
        raise ValueError(f"depth must not be negative, but is {count}")
    afford((max(indices.size, 1), count), values.dtype)
    chosen = np.expand_dims(indices if is_integer(indices) else indices.astype(INT64), axis)
    classes = np.arange(count).reshape(count, *(1,) * (indices.ndim - axis))
    hot = chosen == classes
    if from_the_back:
        hot |= chosen == classes - count
    return np.where(hot, values[1:], values[:1])
