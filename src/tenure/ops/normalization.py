"""Normalization operators. `stash_type` is a minimum precision: float64 is never narrowed."""

import math

import numpy as np

from tenure.core.dtypes import BY_CODE, FLOAT32, FLOAT64, Array
from tenure.ops.arguments import check_broadcasts_to, check_rank, check_shape, resolve_axis
from tenure.ops.precision import WIDE_AND_NARROW_FLOATS, narrow, widen
from tenure.ops.reductions import Axes, reduce_l1, reduce_l2, reduce_mean
from tenure.ops.registry import reference

_STASH_TYPES = {"stash_type": (0, *WIDE_AND_NARROW_FLOATS.codes)}  # onnxruntime takes 0 for float32


@reference("BatchNormalization", since=14)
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
) -> Array | tuple[Array, ...]:
    """Normalize each channel or, without opset 7's `spatial`, each position.

    In training it also gives the running mean and variance, and then two outputs that only the
    opsets before 14 have: the batch's mean and, as in onnxruntime, the inverse of its deviation.
    """
    if num_outputs > 1 and not training_mode:
        raise ValueError("it gives statistics only with training_mode=1")
    check_rank("the input", x, at_least=1)
    wide = widen(x[:, None] if x.ndim == 1 else x)  # a vector is a batch with one channel
    shape = wide.shape[1:2] if spatial else wide.shape[1:]
    gain, shift, centre, spread = (
        _aligned(name, parameter, shape, wide.ndim)
        for name, parameter in {"scale": scale, "B": bias, "mean": mean, "var": variance}.items()
    )
    if not training_mode:
        y = (wide - centre) / np.sqrt(spread + epsilon) * gain + shift
        return narrow(y, x).reshape(x.shape)
    axes = (0, *range(2, wide.ndim)) if spatial else (0,)
    normalized, batch_mean, inverse_deviation = _standardize(wide, axes, epsilon)
    batch_variance = _mean(np.square(wide - batch_mean), axes)
    statistics = (
        centre * momentum + batch_mean * (1 - momentum),
        spread * momentum + batch_variance * (1 - momentum),
        batch_mean,
        inverse_deviation,
    )
    y = narrow(normalized * gain + shift, x).reshape(x.shape)
    return y, *(narrow(statistic, mean).reshape(shape) for statistic in statistics)


@reference("BatchNormalization", since=7)
def batch_normalization_7(
    *inputs: Array,
    num_outputs: int = 1,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
) -> Array | tuple[Array, ...]:
    """BatchNormalization before opset 14, which trains if the node names several outputs."""
    return batch_normalization(
        *inputs, epsilon=epsilon, momentum=momentum, spatial=spatial, training_mode=num_outputs > 1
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
    """GroupNormalization in opset 18, where `scale` and `bias` are per group, not per channel."""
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
    stash = BY_CODE.get(stash_type, FLOAT32)
    return narrow(result, x), mean.astype(stash), inverse_deviation.astype(stash)


@reference("RMSNormalization", since=23, choices=_STASH_TYPES)
def rms_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    axes = tuple(range(resolve_axis(axis, x.ndim), x.ndim))
    check_broadcasts_to("scale", scale, x.shape)
    wide = x.astype(FLOAT64)  # the squares may be out of range when the result is not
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
    square_sum = _window_sums(np.pad(wide * wide, margins), before + after + 1)
    return narrow(wide / (bias + alpha / size * square_sum) ** beta, x)


def _window_sums(x: Array, width: int) -> Array:
    """The sum of every `width` neighbours along axis 1, from runs that double in length.

    Differences of a running sum would be quicker, but would let a large value spoil other windows.
    """
    count, done, run = x.shape[1] - width + 1, 0, 1
    total = np.zeros_like(x[:, :count])
    while run <= width:
        if width & run:
            total += x[:, done : done + count]
            done += run
        x, run = x[:, :-run] + x[:, run:], 2 * run
    return total


def _stashed(x: Array, stash_type: int) -> Array:
    return x.astype(FLOAT64) if BY_CODE.get(stash_type, FLOAT32) == FLOAT64 else widen(x)


def _mean(x: Array, axes: Axes) -> Array:
    return narrow(reduce_mean(x, axes), x)


def _standardize(x: Array, axes: Axes, epsilon: float) -> tuple[Array, Array, Array]:
    """Return `x` with mean 0 and variance 1, its mean, and its inverse standard deviation."""
    wide = x.astype(FLOAT64)  # the squares may be out of range when the result is not
    mean = _mean(wide, axes)
    deviation = wide - mean
    deviation -= _mean(deviation, axes)  # the rounding error of a large mean
    inverse = 1 / np.sqrt(_mean(deviation * deviation, axes) + epsilon)
    return narrow(deviation * inverse, x), narrow(mean, x), narrow(inverse, x)


def _grouped(x: Array, groups: int) -> Array:
    """Reshape (N, C, ...) to (N, groups, everything else)."""
    check_rank("the input", x, at_least=2)
    if groups < 1 or x.shape[1] % groups:
        raise ValueError(f"{x.shape[1]} channels do not divide into {groups} groups")
    return x.reshape(len(x), groups, math.prod(x.shape[1:]) // groups)


def _aligned(name: str, parameter: Array, shape: tuple[int, ...], rank: int) -> Array:
    """Check a parameter's shape, and reshape it to broadcast from the channel axis on."""
    check_shape(name, parameter, shape)
    return widen(parameter).reshape(shape + (1,) * (rank - 1 - len(shape)))


def _per_channel_affine(x: Array, scale: Array, bias: Array) -> Array:
    scale = _aligned("scale", scale, x.shape[1:2], x.ndim)
    return np.asarray(x * scale + _aligned("the bias", bias, x.shape[1:2], x.ndim))
