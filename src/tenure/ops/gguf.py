"""The block formats of GGUF files. A block is a row of bytes, and all are decoded at once.

The formats of one to three bits that look values up in trained grids (IQ1, IQ2, IQ3) are refused.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import BY_CODE, BY_TYPE_NAME, FLOAT32, UINT8, Array
from tenure.ops.arguments import check_shape
from tenure.ops.registry import reference

Decoder: TypeAlias = Callable[[Array], Array]


class _Format(NamedTuple):
    elements: int
    nbytes: int
    decode: Decoder


_FORMATS: dict[str, _Format] = {}
_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_TWICE_FLOAT4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel()


def _format(name: str, elements: int, nbytes: int) -> Callable[[Decoder], Decoder]:
    def register(decode: Decoder) -> Decoder:
        _FORMATS[f"gguf:{name}"] = _Format(elements, nbytes, decode)
        return decode

    return register


def _half(blocks: Array, offset: int) -> Array:
    return blocks[:, offset : offset + 2].view("<f2").astype(FLOAT32)


def _fields(data: Array, bits: int, run: int) -> Array:
    """Unpack fields of `bits`. Each `run` bytes give their lowest fields first, then the next."""
    shifts = np.arange(0, 8, bits, dtype=UINT8)[:, None]
    fields: Array = data.reshape(len(data), -1, 1, run) >> shifts & (1 << bits) - 1
    return fields.reshape(len(data), -1).astype(np.int16)


def _scaled(scales: Array, codes: Array, offsets: Array | None = None) -> Array:
    """Dequantise each block's codes, which fall into as many equal groups as it has scales."""
    values: Array = scales[..., None] * codes.astype(FLOAT32).reshape(*scales.shape, -1)
    return values if offsets is None else values + offsets[..., None]


def _five_bits(data: Array) -> Array:
    return np.asarray(_fields(data[:, :4], 1, 1) << 4 | _fields(data[:, 4:], 4, 16))


def _with_six_bit_scales(b: Array, codes: Array) -> Array:
    """Dequantise with eight 6-bit scales and minima in twelve bytes. The last four are split."""
    early, late = b[:, 4:12], b[:, 12:16]
    joined = early >> 6 << 4 | _fields(late, 4, 4)
    scales, minima = (np.hstack([early[:, i : i + 4] & 63, joined[:, i : i + 4]]) for i in (0, 4))
    return _scaled(_half(b, 0) * scales, codes, -(_half(b, 2) * minima))


@_format("q1_0", 128, 18)
def _q1_0(b: Array) -> Array:
    return _scaled(_half(b, 0), 2 * _fields(b[:, 2:], 1, 1) - 1)


@_format("q2_0", 64, 18)
def _q2_0(b: Array) -> Array:
    return _scaled(_half(b, 0), _fields(b[:, 2:], 2, 1) - 1)


@_format("q4_0", 32, 18)
def _q4_0(b: Array) -> Array:
    return _scaled(_half(b, 0), _fields(b[:, 2:], 4, 16) - 8)


@_format("q4_1", 32, 20)
def _q4_1(b: Array) -> Array:
    return _scaled(_half(b, 0), _fields(b[:, 4:], 4, 16), _half(b, 2))


@_format("q5_0", 32, 22)
def _q5_0(b: Array) -> Array:
    return _scaled(_half(b, 0), _five_bits(b[:, 2:]) - 16)


@_format("q5_1", 32, 24)
def _q5_1(b: Array) -> Array:
    return _scaled(_half(b, 0), _five_bits(b[:, 4:]), _half(b, 2))


@_format("q8_0", 32, 34)
@_format("q8_1", 32, 36)
def _q8(b: Array) -> Array:
    return _scaled(_half(b, 0), b[:, -32:].view(np.int8))


@_format("q2_k", 256, 84)
def _q2_k(b: Array) -> Array:
    scales, minima = _half(b, 80) * (b[:, :16] & 15), _half(b, 82) * (b[:, :16] >> 4)
    return _scaled(scales, _fields(b[:, 16:80], 2, 32), -minima)


@_format("q3_k", 256, 110)
def _q3_k(b: Array) -> Array:
    scales = _fields(b[:, 104:108], 2, 4) << 4 | _fields(b[:, 96:104], 4, 8)
    codes = _fields(b[:, :32], 1, 32) << 2 | _fields(b[:, 32:96], 2, 32)
    return _scaled(_half(b, 108) * (scales - 32), codes - 4)


@_format("q4_k", 256, 144)
def _q4_k(b: Array) -> Array:
    return _with_six_bit_scales(b, _fields(b[:, 16:], 4, 32))


@_format("q5_k", 256, 176)
def _q5_k(b: Array) -> Array:
    return _with_six_bit_scales(b, _fields(b[:, 16:48], 1, 32) << 4 | _fields(b[:, 48:], 4, 32))


@_format("q6_k", 256, 210)
def _q6_k(b: Array) -> Array:
    codes = _fields(b[:, 128:192], 2, 32) << 4 | _fields(b[:, :128], 4, 64)
    return _scaled(_half(b, 208) * b[:, 192:208].view(np.int8), codes - 32)


@_format("q8_k", 256, 292)
def _q8_k(b: Array) -> Array:
    return _scaled(b[:, :4].view("<f4"), b[:, 4:260].view(np.int8))


@_format("iq4_nl", 32, 18)
def _iq4_nl(b: Array) -> Array:
    return _scaled(_half(b, 0), _NONLINEAR[_fields(b[:, 2:], 4, 16)])


@_format("iq4_xs", 256, 136)
def _iq4_xs(b: Array) -> Array:
    scales = _fields(b[:, 2:4], 2, 1) << 4 | _fields(b[:, 4:8], 4, 1)
    return _scaled(_half(b, 0) * (scales - 32), _NONLINEAR[_fields(b[:, 8:], 4, 16)])


@_format("tq1_0", 256, 54)
def _tq1_0(b: Array) -> Array:
    """Decode ternary digits. A byte is a base-3 fraction of 256: tripling drops its first digit."""
    runs = (b[:, :32], 5), (b[:, 32:48], 5), (b[:, 48:52], 4)
    fractions = np.hstack([run * 3**digit for run, digits in runs for digit in range(digits)])
    return _scaled(_half(b, 52), (fractions.astype(np.int16) * 3 >> 8) - 1)


@_format("tq2_0", 256, 66)
def _tq2_0(b: Array) -> Array:
    return _scaled(_half(b, 64), _fields(b[:, :64], 2, 32) - 1)


@_format("mxfp4", 32, 17)
def _mxfp4(b: Array) -> Array:
    half_scale = np.ldexp(np.float32(1), b[:, :1].astype(np.int32) - 128)
    return _scaled(half_scale, _TWICE_FLOAT4[_fields(b[:, 1:], 4, 16)])


@_format("nvfp4", 64, 36)
def _nvfp4(b: Array) -> Array:
    """Decode float4 with unsigned float8 scales. A NaN scale is 0, or 480 with the spare bit."""
    scales = (b[:, :4] & 127).view(BY_TYPE_NAME["tensor(float8e4m3fn)"]).astype(FLOAT32)
    scales[b[:, :4] == 127], scales[b[:, :4] == 255] = 0, 480
    return _scaled(scales / 2, _TWICE_FLOAT4[_fields(b[:, 4:], 4, 8)])


@reference("DequantizePacked", since=29, choices={"format": tuple(_FORMATS)})
def dequantize_packed(
    x: Array, *, format: str, shape: Sequence[int], output_dtype: int = 1
) -> Array:
    elements, nbytes, decode = _FORMATS[format]
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"shape {list(shape)} does not end in whole blocks of {elements}")
    check_shape(f"for {list(shape)} in {format}, x", x, (math.prod(shape) // elements * nbytes,))
    afford(shape, FLOAT32)
    values = decode(np.ascontiguousarray(x).reshape(-1, nbytes)) if x.size else x
    return values.reshape(shape).astype(BY_CODE[output_dtype], copy=False)
