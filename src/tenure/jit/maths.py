"""Transcendental functions of float32 vectors, without branches or library calls.

Each states its largest error in units in the last place (ULP), and a test holds it to that.
NaN gives NaN. The coefficients are minimax fits on the ranges noted, highest power first.
"""

import math
from collections.abc import Sequence

from tenure.core.dtypes import FLOAT32, INT32
from tenure.jit.values import Operand, Value, intrinsic, maximum, minimum, multiply_add, select

_LN2_HIGH, _LN2_LOW = 0.693359375, math.log(2) - 0.693359375  # the first has few enough bits
_ROUNDER = 1.5 * 2**23  # adding this leaves the nearest integer in the low bits
_LOG_OF_SMALLEST_NORMAL = -87.3365

# e**r = 1 + r + r*r * p(r), for |r| <= ln(2) / 2
_EXP = (0.0013814602, 0.008368716, 0.04166839, 0.16666521, 0.49999994)
# 2**r = 1 + r * p(r), for |r| <= 1/2
_EXP2 = (0.0013264727, 0.009671513, 0.055507336, 0.24022242, 0.693147)
# log((1 + s) / (1 - s)) = 2*s + s**3 * p(s*s), for |s| <= 0.1716
_LOG = (0.29872152, 0.39977527, 0.66666776)
# tanh(x) = x + x**3 * p(x*x), for |x| <= 0.625
_TANH = (-0.0057170447, 0.020650586, -0.053743497, 0.13331491, -0.33333284)
# erf(x) = x + x * p(x*x), for |x| <= 1
_ERF = (7.889123e-5, -8.020842e-4, 0.0051895357, -0.026854444, 0.112836, -0.37612626, 0.12837917)
# log2(erfc(1 + t)) = p(t), for 0 <= t <= 3
_ERFC = (2.6759648e-4, -0.0026341612, 0.014269027, -0.059872575, -1.2163627, -3.8072243, -2.6684167)
# log2(P(Z > x)) = p(x) for a standard normal Z and 0 <= x <= 6.5
_NORMAL_TAIL = (
    *(1.6318788e-6, 1.1976188e-5, -6.642486e-4, 0.007823306),
    *(-0.053081386, -0.45898762, -1.1511377, -0.9999991),
)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def floor(x: Value) -> Value:
    return intrinsic("floor", x)


def ceil(x: Value) -> Value:
    return intrinsic("ceil", x)


def round_to_even(x: Value) -> Value:
    return intrinsic("rint", x)


def is_nan(x: Value) -> Value:
    return x != x


def exp(x: Value) -> Value:
    """2 ULP, over the whole range."""
    mantissa, exponent = _split_exp(minimum(maximum(x, -104.0), 89.0))
    half = exponent >> 1  # in two steps, since 2**exponent itself may be out of range
    return mantissa * _power_of_two(half) * _power_of_two(exponent - half)


def decay(x: Value) -> Value:
    """`exp` for x <= 0, quicker. 2 ULP; results below the smallest normal number become zero."""
    mantissa, exponent = _split_exp(maximum(x, _LOG_OF_SMALLEST_NORMAL))
    return select(x < _LOG_OF_SMALLEST_NORMAL, 0.0, mantissa * _power_of_two(exponent))


def log(x: Value) -> Value:
    """3 ULP."""
    subnormal = x < 2.0**-126
    bits = select(subnormal, x * 2.0**23, x).view(INT32)
    exponent = (bits - 0x3F3504F3) >> 23  # which leaves a mantissa between sqrt(1/2) and sqrt(2)
    mantissa = (bits - (exponent << 23)).view(FLOAT32)
    twos = exponent.astype(FLOAT32) - select(subnormal, 23.0, 0.0)
    f = mantissa - 1.0
    s = f / (f + 2.0)
    near_one = f - s * (f - s * s * _polynomial(_LOG, s * s))
    finite = multiply_add(twos, _LN2_HIGH, multiply_add(twos, _LN2_LOW, near_one))
    positive = select(x == math.inf, x, finite)
    return select(x > 0.0, positive, select(x == 0.0, -math.inf, math.nan))


def log1p(x: Value) -> Value:
    """log(1 + x), for finite x >= 0. 5 ULP."""
    rounded = x + 1.0  # the quotient below undoes this rounding
    return select(rounded == 1.0, x, log(rounded) * (x / (rounded - 1.0)))


def softplus(x: Value) -> Value:
    """log(1 + exp(x)). 5 ULP, down to the smallest normal number."""
    return maximum(x, 0.0) + log1p(decay(-abs(x)))


def sigmoid(x: Value) -> Value:
    """4 ULP, down to the smallest normal number."""
    small = decay(-abs(x))
    return select(x < 0.0, small, 1.0) / (small + 1.0)


def tanh(x: Value) -> Value:
    """3 ULP."""
    size, square = abs(x), x * x
    small = decay(size * -2.0)
    near_zero = multiply_add(size * square, _polynomial(_TANH, square), size)
    return intrinsic("copysign", select(size < 0.625, near_zero, (1.0 - small) / (small + 1.0)), x)


def erf(x: Value) -> Value:
    """3 ULP."""
    size = abs(x)
    near_zero = multiply_add(size, _polynomial(_ERF, x * x), size)
    far = 1.0 - _exp2(_polynomial(_ERFC, minimum(size, 4.0) - 1.0))
    return intrinsic("copysign", select(size >= 1.0, far, near_zero), x)


def normal_cdf(x: Value) -> Value:
    """P(Z < x), at half the cost of `erf`. The absolute error is under 4e-7."""
    size = abs(x)
    tail = select(size > 6.5, 0.0, _exp2(_polynomial(_NORMAL_TAIL, minimum(size, 6.5))))
    return select(x < 0.0, tail, 1.0 - tail)


def _polynomial(coefficients: Sequence[float], x: Value) -> Value:
    total: Operand = coefficients[0]
    for coefficient in coefficients[1:]:
        total = multiply_add(total, x, coefficient)
    assert isinstance(total, Value)
    return total


def _split_exp(x: Value) -> tuple[Value, Value]:
    """m and n such that exp(x) = m * 2**n."""
    shifted = multiply_add(x, 1 / math.log(2), _ROUNDER)
    twos = shifted - _ROUNDER
    r = multiply_add(twos, -_LN2_LOW, multiply_add(twos, -_LN2_HIGH, x))
    return _polynomial((*_EXP, 1.0, 1.0), r), shifted.view(INT32) - 0x4B400000


def _exp2(x: Value) -> Value:
    """For results well within the normal range."""
    shifted = x + _ROUNDER
    mantissa = _polynomial((*_EXP2, 1.0), x - (shifted - _ROUNDER))
    return (mantissa.view(INT32) + (shifted.view(INT32) << 23)).view(FLOAT32)


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 127) << 23).view(FLOAT32)
