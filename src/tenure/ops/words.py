"""How quantised weights are packed into the 32-bit words that integer kernels multiply."""

import numpy as np

from tenure.core.dtypes import BY_CODE, INT32, UINT8, Array
from tenure.ops.low_bit import unpacked
from tenure.ops.registry import OWN_DOMAIN, reference


@reference("Words", domain=OWN_DOMAIN)
def words(codes: Array, origin: Array, *, to: int) -> Array:
    """`codes - origin` in a type that holds it. Zeros fill the last word of the last axis."""
    dtype, (*leading, depth) = BY_CODE[to], codes.shape
    each = INT32.itemsize // dtype.itemsize
    result = np.zeros((*leading, -(-depth // each) * each), dtype)
    np.subtract(codes.astype(dtype), origin.astype(dtype), out=result[..., :depth])
    return result.view(INT32)


@reference("CentredSums", domain=OWN_DOMAIN)
def centred_sums(codes: Array, zero_points: Array, *, axes: tuple[int, ...]) -> Array:
    """The sums of `codes - zero_points`, where each sum has one zero point. They wrap."""
    sums = codes.sum(axes, INT32, keepdims=True)
    count = np.prod([codes.shape[axis] for axis in axes]).astype(INT32)
    result: Array = sums - count * zero_points.astype(INT32)
    return result


@reference("LowBitWords", domain=OWN_DOMAIN)
def low_bit_words(packed: Array, *, columns: int, bits: int) -> Array:
    """MatMulNBits' weights as (words, columns).

    Codes go round a word's four bytes, so that a shift and a mask give four that are neighbours.
    """
    fields = 8 // bits
    codes = unpacked(packed.reshape(columns, -1), bits, 1).reshape(columns, -1, 4).view(np.uint32)
    result = np.zeros((columns, codes.shape[1] // fields), np.uint32)
    for field in range(fields):
        result |= codes[:, field::fields, 0] << bits * field
    return result.view(INT32).T


@reference("BlockParameters", domain=OWN_DOMAIN)
def block_parameters(parameters: Array, *, columns: int, blocks: int, bits: int) -> Array:
    """MatMulNBits' scales or zero points as (blocks, columns)."""
    rows = parameters.reshape(columns, -1)
    return (unpacked(rows, bits, 1) if rows.dtype == UINT8 else rows)[:, :blocks].T
