"""Circular functions of float32 vectors. As in `maths`, a test holds each to its stated error."""

import math

from tenure.core.dtypes import FLOAT32, FLOAT64, INT32
from tenure.jit.control import Variable, when
from tenure.jit.emitter import out
from tenure.jit.maths import ROUNDER, copy_sign, polynomial, round_to_even, sqrt
from tenure.jit.values import Value, any_lane, multiply_add, select, splat

_PI_PARTS = (3.1415927410125732, -8.742277657347586e-08, -3.4302490200117637e-15)
_MODERATE_ANGLE = 2.0**17
_PIECE_BITS, _PIECES = 29, 7  # the product of a piece and a float32 is exact in float64
_INVERSE_PI = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9  # times 2**203

# sin(x) = x + x**3 * p(x*x), for |x| <= 1.6
_SIN = (2.5998602e-06, -0.0001980702, 0.008333033, -0.16666658)
# atan(x) = x + x**3 * p(x*x), for |x| <= 1
_ATAN = (
    *(0.0029070892, -0.01631748, 0.043136448, -0.07546405),
    *(0.106635615, -0.1421051, 0.19993715, -0.3333315),
)


def sin(x: Value) -> Value:
    """The sine, to 3 ULP however large the angle."""
    return (_sine(abs(x), 0.0).view(INT32) ^ (x.view(INT32) & -(2**31))).view(FLOAT32)


def cos(x: Value) -> Value:
    """The cosine, to 3 ULP however large the angle."""
    return _sine(abs(x), 0.5)


def tan(x: Value) -> Value:
    """The tangent, to 5 ULP however large the angle."""
    return sin(x) / cos(x)


def atan(x: Value) -> Value:
    """The inverse tangent, to 3 ULP."""
    size = abs(x)
    r = select(size > 1.0, 1.0 / size, size)
    angle = multiply_add(r * r * r, polynomial(_ATAN, r * r), r)
    return copy_sign(select(size > 1.0, math.pi / 2 - angle, angle), x)


def asin(x: Value) -> Value:
    """The inverse sine, to 4 ULP."""
    return atan(x / sqrt((1.0 - x) * (x + 1.0)))


def acos(x: Value) -> Value:
    """The inverse cosine, to 4 ULP."""
    return atan(sqrt((1.0 - x) / (x + 1.0))) * 2.0


def _sine(x: Value, phase: float) -> Value:
    """sin(x + phase * pi) for x >= 0, from r and n such that the angle is r + n * pi."""
    shifted = multiply_add(x, 1 / math.pi, phase) + ROUNDER
    multiple = shifted - ROUNDER - phase
    rest, half_turns = Variable(x), Variable(shifted.view(INT32))
    for part in _PI_PARTS:
        rest.value = multiply_add(multiple, -part, rest.value)
    # Those subtractions cancel exactly only if the products are not rounded.
    fused = out().target.has("fma") or out().target.is_arm
    large = x > (_MODERATE_ANGLE if fused else 0.0)
    with when(any_lane(large)):
        for variable, exact in zip((rest, half_turns), _reduce_exactly(x, phase), strict=True):
            variable.value = select(large, exact, variable.value)
    r = rest.value
    unsigned = multiply_add(r * r * r, polynomial(_SIN, r * r), r)
    return (unsigned.view(INT32) ^ (half_turns.value << 31)).view(FLOAT32)


def _reduce_exactly(x: Value, phase: float) -> tuple[Value, Value]:
    """Divide by pi piece by piece, dropping whole turns before they swamp the fraction."""
    wide = x.astype(FLOAT64)
    fraction, half_turns = (splat(start).astype(FLOAT64) for start in (phase, 0.0))
    for number in range(1, _PIECES + 1):
        piece = (_INVERSE_PI >> (_PIECES - number) * _PIECE_BITS) % 2**_PIECE_BITS
        term = wide * math.ldexp(piece, -number * _PIECE_BITS)
        fraction += term - round_to_even(term * 0.5) * 2.0
        carry = round_to_even(fraction)
        fraction, half_turns = fraction - carry, half_turns + carry
    return (fraction * math.pi).astype(FLOAT32), half_turns.astype(INT32)
