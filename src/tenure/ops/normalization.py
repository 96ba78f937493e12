"""Normalizations. `stash_type` is taken as a least precision: float64 is never narrowed."""

import math

import numpy as np

from tenure.core.dtypes import BY_CODE, FLOAT64, Array
from tenure.ops.arguments import check_broadcasts_to, check_rank, check_shape, resolve_axis
from tenure.ops.precision import WIDE_AND_NARROW_FLOATS, narrow, widen
from tenure.ops.reductions import Axes, reduce_l1, reduce_l2, reduce_mean
from tenure.ops.registry import reference

_STASH_TYPES = {"stash_type": WIDE_AND_NARROW_FLOATS.codes}


@reference("BatchNormalization", since=7)
def batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    num_outputs: int = 1,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Array | tuple[Array, Array, Array]:
    """Without `spatial`, which only opset 7 has, there are parameters for every position."""
    if num_outputs > 1 and not training_mode:
        raise ValueError("it gives statistics only with training_mode=1, from opset 14 on")
    check_rank("the input", x, at_least=1)
    wide = widen(x[:, None] if x.ndim == 1 else x)  # a vector is a batch with one channel
    shape = wide.shape[1:2] if spatial else wide.shape[1:]
    gain, shift, centre, spread = (
        _aligned(name, parameter, shape, wide.ndim)
        for name, parameter in {"scale": scale, "B": bias, "mean": mean, "var": variance}.items()
    )
    if not training_mode:
        return narrow((wide - centre) / np.sqrt(spread + epsilon) * gain + shift, x).reshape(
            x.shape
        )
    axes = (0, *range(2, wide.ndim))
    normalized, batch_mean, _ = _standardize(wide, axes, epsilon)
    batch_variance = _mean(np.square(wide - batch_mean), axes)
    return (
        narrow(normalized * gain + shift, x).reshape(x.shape),
        narrow(centre * momentum + batch_mean * (1 - momentum), mean).ravel(),
        narrow(spread * momentum + batch_variance * (1 - momentum), variance).ravel(),
    )


@reference("InstanceNormalization", since=6)
def instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Array:
    check_rank("the input", x, at_least=2)
    normalized, _, _ = _standardize(widen(x), tuple(range(2, x.ndim)), epsilon)
    return narrow(_per_channel_affine(normalized, scale, bias), x)


@reference("GroupNormalization", since=21, choices=_STASH_TYPES)
def group_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    normalized, _, _ = _standardize(_grouped(_stashed(x, stash_type), num_groups), (2,), epsilon)
    return narrow(_per_channel_affine(normalized.reshape(x.shape), scale, bias), x)


@reference("GroupNormalization", since=18)
def group_normalization_18(
    x: Array, scale: Array, bias: Array, *, num_groups: int, epsilon: float = 1e-5
) -> Array:
    """Here `scale` and `bias` have an entry for each group, not for each channel."""
    groups = _grouped(x, num_groups)
    return instance_normalization(groups, scale, bias, epsilon=epsilon).reshape(x.shape)


@reference("LayerNormalization", since=17, choices=_STASH_TYPES)
def layer_normalization(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, Array, Array]:
    axes = tuple(range(resolve_axis(axis, x.ndim), x.ndim))
    normalized, mean, inverse_deviation = _standardize(_stashed(x, stash_type), axes, epsilon)
    check_broadcasts_to("Scale", scale, x.shape)
    result = normalized * widen(scale)
    if bias is not None:
        check_broadcasts_to("B", bias, x.shape)
        result += widen(bias)
    stash = BY_CODE[stash_type]
    return narrow(result, x), mean.astype(stash), inverse_deviation.astype(stash)


@reference("RMSNormalization", since=23, choices=_STASH_TYPES)
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    axes = tuple(range(resolve_axis(axis, x.ndim), x.ndim))
    check_broadcasts_to("scale", scale, x.shape)
    wide = _stashed(x, stash_type)
    return narrow(wide / np.sqrt(_mean(wide * wide, axes) + epsilon) * widen(scale), scale)


@reference("LpNormalization", choices={"p": (1, 2)})
def lp_normalization(x: Array, *, axis: int = -1, p: int = 2) -> Array:
    wide = x.astype(FLOAT64)  # the squares may be out of range when the result is not
    norm = (reduce_l1 if p == 1 else reduce_l2)(wide, (resolve_axis(axis, x.ndim),))
    return narrow(np.where(norm == 0, 0, np.divide(wide, norm)), x)


@reference("LRN")
def local_response_normalization(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    check_rank("the input", x, at_least=2)
    if size < 1:
        raise ValueError(f"size must be positive, but is {size}")
    if not x.size:  # it may still have billions of channels
        return x
    wide = widen(x)
    before, after = min((size - 1) // 2, x.shape[1]), min(size // 2, x.shape[1])
    margins = [(0, 0), (before, after)] + [(0, 0)] * (x.ndim - 2)
    squares = np.pad(wide * wide, margins)
    square_sum = sum(squares[:, first : first + x.shape[1]] for first in range(before + after + 1))
    return narrow(wide / (bias + alpha / size * square_sum) ** beta, x)


def _stashed(x: Array, stash_type: int) -> Array:
    return x.astype(FLOAT64) if BY_CODE[stash_type] == FLOAT64 else widen(x)


def _mean(x: Array, axes: Axes) -> Array:
    return narrow(reduce_mean(x, axes), x)


def _standardize(x: Array, axes: Axes, epsilon: float) -> tuple[Array, Array, Array]:
    """`x` with mean 0 and variance 1, its mean, and the inverse of its standard deviation."""
    mean = _mean(x, axes)
    deviation = x - mean
    deviation -= _mean(deviation, axes)  # what rounding a large mean has left
    inverse = 1 / np.sqrt(_mean(deviation * deviation, axes) + epsilon)
    return deviation * inverse, mean, inverse


def _grouped(x: Array, groups: int) -> Array:
    """(N, C, ...) as (N, groups, everything else)."""
    check_rank("the input", x, at_least=2)
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {groups} groups")
    return x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)


def _aligned(name: str, parameter: Array, shape: tuple[int, ...], rank: int) -> Array:
    """A parameter of the given shape, set to broadcast from the channel axis of a tensor on."""
    check_shape(name, parameter, shape)
    return widen(parameter).reshape(shape + (1,) * (rank - 1 - len(shape)))


def _per_channel_affine(x: Array, scale: Array, bias: Array) -> Array:
    scale = _aligned("scale", scale, x.shape[1:2], x.ndim)
    return np.asarray(x * scale + _aligned("the bias", bias, x.shape[1:2], x.ndim))
