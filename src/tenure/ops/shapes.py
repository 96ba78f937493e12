"""Operators that rearrange elements without looking at them, so object arrays pass through too."""

import math
from collections.abc import Sequence

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import INT64, Array
from tenure.ops.arguments import (
    afford_arrays,
    broadcast_shape,
    check_same_dtype,
    integers,
    lengths,
    resolve_axes,
    resolve_axis,
)
from tenure.ops.registry import reference

_BLOCK_ORDERS = {"mode": ("DCR", "CRD")}


@reference("Identity")
def identity(x: Array) -> Array:
    return x


@reference("Shape")
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], INT64)


@reference("Size")
def size_of(x: Array) -> Array:
    return np.array(x.size, INT64)


@reference("Reshape", since=5)
def reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    """Reshape. -1 takes the remaining length, and 0, without `allowzero`, the input's own."""
    requested = list(integers("shape", shape))
    problem = f"cannot reshape {x.shape} to {requested}"
    if min(requested, default=0) < -1 or requested.count(-1) > 1:
        raise ValueError(f"{problem}: the only negative length allowed is a single -1")
    if not allowzero and 0 in requested[x.ndim :]:
        raise ValueError(f"{problem}: a 0 copies an axis that the input does not have")
    target = [n if n or allowzero else x.shape[axis] for axis, n in enumerate(requested)]
    known, total = math.prod(n for n in target if n != -1), x.size
    if -1 in target and not known and not total:  # as in onnxruntime, the empty axes cancel
        if not allowzero:
            raise ValueError(f"{problem}: next to an empty axis, -1 could be any length")
        known, total = math.prod(n for n in target if n > 0), math.prod(filter(None, x.shape))
    if (not known or total % known) if -1 in target else total != known:
        raise ValueError(f"{problem}: the number of elements differs")
    return x.reshape([total // known if n == -1 else n for n in target])


@reference("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    if axis != x.ndim:  # the cut may also lie after the last axis
        axis = resolve_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@reference("Squeeze")
def squeeze_1(x: Array, *, axes: Sequence[int] | None = None) -> Array:
    """Drop axes of length 1. As in onnxruntime, an empty list means all, and axes may repeat."""
    if not axes:
        return x.squeeze()
    resolved = tuple({resolve_axis(axis, x.ndim) for axis in axes})
    if any(x.shape[axis] != 1 for axis in resolved):
        raise ValueError(f"axes {list(axes)} of shape {x.shape} do not all have length 1")
    return x.squeeze(resolved)


@reference("Squeeze", since=13)
def squeeze(x: Array, axes: Array | None = None) -> Array:
    return squeeze_1(x, axes=None if axes is None else integers("axes", axes))


@reference("Unsqueeze")
def unsqueeze_1(x: Array, *, axes: Sequence[int]) -> Array:
    return np.expand_dims(x, resolve_axes(axes, x.ndim + len(axes)))


@reference("Unsqueeze", since=13)
def unsqueeze(x: Array, axes: Array) -> Array:
    return unsqueeze_1(x, axes=integers("axes", axes))


@reference("Transpose")
def transpose(x: Array, *, perm: Sequence[int] | None = None) -> Array:
    if perm is not None and sorted(perm) != list(range(x.ndim)):
        raise ValueError(f"perm {list(perm)} is not a permutation of the axes of shape {x.shape}")
    return x.transpose(perm)


@reference("Expand", since=8)
def expand(x: Array, shape: Array) -> Array:
    expanded = broadcast_shape(x.shape, lengths("shape", shape))
    afford(expanded, x.dtype)  # this is a view, but whoever reads it may copy it
    return np.broadcast_to(x, expanded)


@reference("Tile", since=6)
def tile(x: Array, repeats: Array) -> Array:
    counts = lengths("repeats", repeats)
    if len(counts) != x.ndim:
        raise ValueError(f"repeats {list(counts)} must have one entry per axis of shape {x.shape}")
    tiled = [length * count for length, count in zip(x.shape, counts, strict=True)]
    afford(tiled, x.dtype)
    return np.empty(tiled, x.dtype) if 0 in tiled else np.tile(x, counts)


@reference("Concat", since=4)
def concat(*inputs: Array, axis: int) -> Array:
    """Concatenate. An empty input need not fit the others, since an empty Loop's output may not."""
    check_same_dtype(*(x for x in inputs if x.dtype != object))  # symbolic sizes may mix in
    afford((sum(x.size for x in inputs),), inputs[0].dtype)  # one input may be named many times
    leader = next((x for x in inputs if x.size), inputs[0])
    axis = resolve_axis(axis, leader.ndim)
    parts = [x for x in inputs if x.size or (x.ndim == leader.ndim and x.shape[axis])]
    return np.concatenate(parts or [leader], axis)


@reference("Split", since=2)
def split_2(
    x: Array, *, num_outputs: int, axis: int = 0, split: Sequence[int] = ()
) -> tuple[Array, ...]:
    axis = resolve_axis(axis, x.ndim)
    length = x.shape[axis]
    parts = list(split) or [length // num_outputs] * num_outputs
    if len(parts) != num_outputs or min(parts) < 0 or sum(parts) != length:
        raise ValueError(
            f"axis {axis} has length {length}, which does not split into {num_outputs} outputs "
            f"of lengths {parts}"
        )
    return tuple(np.split(x, np.cumsum(parts[:-1], dtype=INT64), axis))


@reference("Split", since=13)
def split_13(
    x: Array, parts: Array | None = None, *, num_outputs: int, axis: int = 0
) -> tuple[Array, ...]:
    given = () if parts is None else integers("split", parts)
    return split_2(x, num_outputs=num_outputs, axis=axis, split=given)


@reference("Split", since=18)
def split(
    x: Array, parts: Array | None = None, *, num_outputs: int, axis: int = 0
) -> tuple[Array, ...]:
    """Split from opset 18 on, where equal parts need not divide the axis: the last is smaller."""
    if num_outputs < 1:
        raise ValueError(f"num_outputs must be positive, but is {num_outputs}")
    afford_arrays(num_outputs)
    if parts is None:
        length = x.shape[resolve_axis(axis, x.ndim)]
        leading = [-(-length // num_outputs)] * (num_outputs - 1)
        parts = np.array([*leading, length - sum(leading)])
    return split_13(x, parts, num_outputs=num_outputs, axis=axis)


@reference("DepthToSpace", choices=_BLOCK_ORDERS)
def depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    if x.ndim != 4 or blocksize < 1 or x.shape[1] % blocksize**2:
        raise ValueError(f"shape {x.shape} is not (N, C × {blocksize} × {blocksize}, H, W)")
    batch, depth, height, width = x.shape
    channels = depth // blocksize**2
    if mode == "DCR":
        blocks = x.reshape(batch, blocksize, blocksize, channels, height, width)
        blocks = blocks.transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, blocksize, blocksize, height, width)
        blocks = blocks.transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)


@reference("SpaceToDepth", choices=_BLOCK_ORDERS)
def space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    if x.ndim != 4 or blocksize < 1 or x.shape[2] % blocksize or x.shape[3] % blocksize:
        raise ValueError(f"shape {x.shape} is not (N, C, H × {blocksize}, W × {blocksize})")
    batch, channels = x.shape[:2]
    height, width = x.shape[2] // blocksize, x.shape[3] // blocksize
    blocks = x.reshape(batch, channels, height, blocksize, width, blocksize)
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(batch, channels * blocksize**2, height, width)
