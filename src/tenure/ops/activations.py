"""Activations. Where a formula has no value, as `x * sigmoid(x)` at -inf, the result is NaN."""

import math
from collections.abc import Callable

import numpy as np

from tenure.core.dtypes import Array
from tenure.ops.arguments import afford_broadcast, check_same_dtype, resolve_axis, scalar
from tenure.ops.error_function import erfc
from tenure.ops.precision import finite_extremes, narrow, widen
from tenure.ops.registry import reference


@reference("Relu", since=6)
def relu(x: Array) -> Array:
    return narrow(np.maximum(widen(x), 0), x)


@reference("LeakyRelu", since=6)
def leaky_relu(x: Array, *, alpha: float = 0.01) -> Array:
    wide = widen(x)
    return narrow(np.where(wide < 0, alpha * wide, wide), x)


@reference("PRelu", since=7)
def prelu(x: Array, slope: Array) -> Array:
    """Scale negative elements by `slope`. As in onnxruntime, `x` may broadcast too."""
    check_same_dtype(x, slope)
    afford_broadcast(x.dtype, x, slope)
    wide = widen(x)
    return narrow(np.where(wide < 0, widen(slope) * wide, wide), x)


@reference("ThresholdedRelu", since=10)
def thresholded_relu(x: Array, *, alpha: float = 1.0) -> Array:
    wide = widen(x)
    return narrow(np.where(wide > alpha, wide, 0), x)


@reference("Clip", since=6)
def clip_6(x: Array, *, min: float = -math.inf, max: float = math.inf) -> Array:
    return narrow(np.minimum(np.maximum(widen(x), min), max), x)


@reference("Clip", since=11)
def clip(x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    """Clip to bounds that default to the type's finite limits. If they cross, `high` wins."""
    check_same_dtype(x, low, high)
    lowest, highest = finite_extremes(x.dtype)
    low = lowest if low is None else scalar("min", low)
    high = highest if high is None else scalar("max", high)
    return narrow(np.minimum(np.maximum(widen(x), widen(low)), widen(high)), x)


@reference("Elu", since=6)
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    wide = widen(x)
    return narrow(np.where(wide < 0, alpha * np.expm1(wide), wide), x)


@reference("Selu", since=6)
def selu(x: Array, *, alpha: float = 1.67326319, gamma: float = 1.05070102) -> Array:
    return narrow(gamma * elu(widen(x), alpha=alpha), x)


@reference("Celu", since=12)
def celu(x: Array, *, alpha: float = 1.0) -> Array:
    wide = widen(x)
    return narrow(np.maximum(0, wide) + np.minimum(0, alpha * np.expm1(wide / alpha)), x)


@reference("Sigmoid", since=6)
def sigmoid(x: Array) -> Array:
    wide = widen(x)
    decay = np.exp(-np.abs(wide))  # cannot overflow, so the lower tail keeps its digits
    return narrow(np.where(wide < 0, decay, 1) / (1 + decay), x)


@reference("HardSigmoid", since=6)
def hard_sigmoid(x: Array, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return narrow(np.clip(alpha * widen(x) + beta, 0, 1), x)


@reference("Swish", since=24)
def swish(x: Array, *, alpha: float = 1.0) -> Array:
    wide = widen(x)
    return narrow(wide * sigmoid(alpha * wide), x)


@reference("HardSwish", since=14)
def hard_swish(x: Array) -> Array:
    wide = widen(x)
    return narrow(wide * hard_sigmoid(wide, alpha=1 / 6, beta=0.5), x)


@reference("Softplus")
def softplus(x: Array) -> Array:
    wide = widen(x)
    return narrow(np.maximum(wide, 0) + np.log1p(np.exp(-np.abs(wide))), x)


@reference("Softsign")
def softsign(x: Array) -> Array:
    wide = widen(x)
    return narrow(wide / (1 + np.abs(wide)), x)


@reference("Mish", since=18)
def mish(x: Array) -> Array:
    wide = widen(x)
    return narrow(wide * np.tanh(softplus(wide)), x)


@reference("Gelu", since=20, choices={"approximate": ("none", "tanh")})
def gelu(x: Array, *, approximate: str = "none") -> Array:
    # 1 + erf(z) and 1 + tanh(z) cancel in the lower tail; erfc(-z) and 2 sigmoid(2z) do not. That
    # tail also magnifies the rounding of z a hundredfold, hence float64.
    wide = x.astype(np.float64)
    if approximate == "tanh":
        gate = sigmoid(2 * math.sqrt(2 / math.pi) * (wide + 0.044715 * wide * wide * wide))
    else:
        gate = erfc(-wide / math.sqrt(2)) / 2
    return narrow(wide * gate, x)


def _below_peak(x: Array, axis: int) -> Array:
    """Subtract the maximum along an axis, so that exp stays finite. The axis may be empty."""
    wide = widen(x)
    return np.asarray(wide - wide.max(resolve_axis(axis, x.ndim), keepdims=True, initial=-np.inf))


@reference("Softmax", since=13)
def softmax(x: Array, *, axis: int = -1) -> Array:
    weights = np.exp(_below_peak(x, axis))
    return narrow(weights / weights.sum(axis, keepdims=True), x)


@reference("LogSoftmax", since=13)
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    shifted = _below_peak(x, axis)
    # A peak weighs exactly 1. Leaving one out of the sum keeps the digits of a result near 0.
    at_peak = shifted == 0
    rest = np.where(at_peak, 0, np.exp(shifted)).sum(axis, keepdims=True)
    ties = at_peak.sum(axis, shifted.dtype, keepdims=True) - 1
    return narrow(shifted - np.log1p(rest + ties), x)


@reference("Hardmax", since=13)
def hardmax(x: Array, *, axis: int = -1) -> Array:
    axis = resolve_axis(axis, x.ndim)
    result = np.zeros_like(x)
    if x.size:
        np.put_along_axis(result, widen(x).argmax(axis, keepdims=True), 1, axis)
    return result


def _over_trailing_axes(name: str, along_one_axis: Callable[..., Array]) -> None:
    """Register an operator's form before opset 13, which flattens the axes from `axis` on."""

    @reference(name)
    def apply(x: Array, *, axis: int = 1) -> Array:
        axis = resolve_axis(axis, x.ndim)
        rows = x.reshape(*x.shape[:axis], math.prod(x.shape[axis:]))
        return along_one_axis(rows, axis=-1).reshape(x.shape)


_over_trailing_axes("Softmax", softmax)
_over_trailing_axes("LogSoftmax", log_softmax)
_over_trailing_axes("Hardmax", hardmax)
