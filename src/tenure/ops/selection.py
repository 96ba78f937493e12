"""Operators that pick or reorder slices according to data."""

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import INT64, Array
from tenure.core.errors import InvalidArgument
from tenure.ops.arguments import check_rank, check_same_dtype, check_shape, resolve_axis
from tenure.ops.precision import widen
from tenure.ops.registry import reference


@reference("Compress", since=9)
def compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    """Select slices by a condition. The longer of the axis and the condition is truncated."""
    if condition.ndim != 1:
        raise ValueError(f"the condition must be a vector, but has shape {condition.shape}")
    x, axis = _along(x, axis)
    return x.compress(condition[: x.shape[axis]], axis)


@reference("Unique", since=11)
def unique(
    x: Array, *, axis: int | None = None, sorted: int = 1
) -> tuple[Array, Array, Array, Array]:
    """The distinct slices, where each first occurs, which one each slice is, and their counts."""
    x, axis = _along(x, axis)
    afford([x.shape[axis]], INT64)
    keys = widen(x)
    if x.ndim > 1:  # NumPy compares only numeric rows, so elements are replaced by their ranks
        ranks = np.unique(keys, return_inverse=True)[1].reshape(x.shape)
        width = x.size and x.size // x.shape[axis]
        keys = np.moveaxis(ranks, axis, 0).reshape(x.shape[axis], width)
    _, firsts, inverse, counts = np.unique(keys, True, True, True, 0 if x.ndim > 1 else None)
    if not sorted:
        order = firsts.argsort()
        firsts, inverse, counts = firsts[order], order.argsort()[inverse], counts[order]
    distinct = np.moveaxis(np.moveaxis(x, axis, 0)[firsts], 0, axis)
    return distinct, firsts.astype(INT64), inverse.astype(INT64), counts.astype(INT64)


@reference("ReverseSequence", since=10, choices={"batch_axis": (0, 1), "time_axis": (0, 1)})
def reverse_sequence(x: Array, lengths: Array, *, batch_axis: int = 1, time_axis: int = 0) -> Array:
    check_rank("the input", x, at_least=2)
    if batch_axis == time_axis:
        raise ValueError(f"batch_axis and time_axis are both {time_axis}")
    check_shape("sequence_lens", lengths, (x.shape[batch_axis],))
    if np.any((lengths < 0) | (lengths > x.shape[time_axis])):
        raise InvalidArgument(f"sequence_lens must lie in [0, {x.shape[time_axis]}]")
    if not x.size:
        return x
    times = np.arange(x.shape[time_axis])[:, None]
    sources = np.where(times < lengths, lengths - 1 - times, times)
    return x.swapaxes(0, time_axis)[sources, np.arange(len(lengths))].swapaxes(0, time_axis)


@reference("TensorScatter", since=24, choices={"mode": ("linear", "circular")})
def tensor_scatter(
    cache: Array,
    update: Array,
    write_indices: Array | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Array:
    """Write each batch entry of `update` into a copy of `cache`, from its own index on."""
    check_same_dtype(cache, update)
    axis = resolve_axis(axis, cache.ndim)
    if not axis or update.ndim != cache.ndim:
        raise ValueError("axis must not be the batch axis, and the update needs the cache's rank")
    room, length = cache.shape[axis], update.shape[axis]
    check_shape(
        "update", update, (*cache.shape[:axis], min(length, room), *cache.shape[axis + 1 :])
    )
    starts = np.zeros(len(cache), INT64) if write_indices is None else write_indices
    check_shape("write_indices", starts, cache.shape[:1])
    if mode == "linear" and np.any((starts < 0) | (starts > room - length)):
        raise InvalidArgument(f"write_indices must lie in [0, {room - length}] for {length} to fit")
    result = cache.copy()
    if update.size:
        positions = (starts[:, None] % room + np.arange(length)) % room
        batches = np.arange(len(cache))[:, None]
        np.moveaxis(result, axis, 1)[batches, positions] = np.moveaxis(update, axis, 1)
    return result


def _along(x: Array, axis: int | None) -> tuple[Array, int]:
    """Resolve an optional axis. Without one, the tensor is flattened."""
    return (x.ravel(), 0) if axis is None else (x, resolve_axis(axis, x.ndim))
