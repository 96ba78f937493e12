"""Comparisons, Boolean and bitwise operators, and selection."""

import numpy as np

from tenure.core.dtypes import BOOL, Array
from tenure.ops.arguments import afford_broadcast, check_same_dtype
from tenure.ops.precision import widen
from tenure.ops.registry import reference


def _elementwise(name: str, function: np.ufunc, *, since: int) -> None:
    @reference(name, since=since)
    def apply(*inputs: Array) -> Array:
        check_same_dtype(*inputs)
        afford_broadcast(inputs[0].dtype if "Bitwise" in name else BOOL, *inputs)
        # `out` is named so that NumPy cannot take a surplus input for it.
        return np.asarray(function(*map(widen, inputs), out=None))


_elementwise("Equal", np.equal, since=7)
_elementwise("Greater", np.greater, since=7)
_elementwise("GreaterOrEqual", np.greater_equal, since=12)
_elementwise("Less", np.less, since=7)
_elementwise("LessOrEqual", np.less_equal, since=12)
_elementwise("IsNaN", np.isnan, since=9)
_elementwise("Not", np.logical_not, since=1)
_elementwise("And", np.logical_and, since=7)
_elementwise("Or", np.logical_or, since=7)
_elementwise("Xor", np.logical_xor, since=7)
_elementwise("BitwiseNot", np.bitwise_not, since=18)
_elementwise("BitwiseAnd", np.bitwise_and, since=18)
_elementwise("BitwiseOr", np.bitwise_or, since=18)
_elementwise("BitwiseXor", np.bitwise_xor, since=18)


@reference("BitShift", since=11, choices={"direction": ("LEFT", "RIGHT")})
def bit_shift(x: Array, amount: Array, *, direction: str) -> Array:
    """Shift bits left or right. A negative or too large amount shifts every bit out, as in ONNX."""
    check_same_dtype(x, amount)
    afford_broadcast(x.dtype, x, amount)
    return np.asarray(x << amount if direction == "LEFT" else x >> amount)


@reference("IsInf", since=10)
def is_inf(x: Array, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    x = widen(x)
    detected = np.where(np.signbit(x), bool(detect_negative), bool(detect_positive))
    return np.asarray(np.isinf(x) & detected)


@reference("Where", since=9)
def where(condition: Array, if_true: Array, if_false: Array) -> Array:
    check_same_dtype(if_true, if_false)
    afford_broadcast(if_true.dtype, condition, if_true, if_false)
    return np.where(condition, if_true, if_false)
