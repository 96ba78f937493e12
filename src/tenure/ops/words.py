"""How quantised weights are packed into the 32-bit words that integer kernels multiply."""

import numpy as np

from tenure.core.dtypes import BY_CODE, INT32, UINT8, Array
from tenure.ops.low_bit import unpacked
from tenure.ops.registry import OWN_DOMAIN, reference


@reference("Centred", domain=OWN_DOMAIN)
def centred(codes: Array, origin: Array, *, to: int, word: int) -> Array:
    """Pack `codes - origin`, in a type that holds it, into words. Rows are padded with zeros."""
    dtype, (*leading, depth) = BY_CODE[to], codes.shape
    each = BY_CODE[word].itemsize // dtype.itemsize
    result = np.zeros((*leading, -(-depth // each) * each), dtype)
    np.subtract(codes.astype(dtype), origin.astype(dtype), out=result[..., :depth])
    return result.view(BY_CODE[word])


@reference("CentredSums", domain=OWN_DOMAIN)
def centred_sums(weights: Array, zero_points: Array) -> Array:
    """The sum of `weights - zero_points` for each entry of the first axis. It wraps."""
    sums = weights.sum(tuple(range(1, weights.ndim)), INT32)
    result: Array = sums - np.prod(weights.shape[1:]).astype(INT32) * zero_points.astype(INT32)
    return result


@reference("LowBitWords", domain=OWN_DOMAIN)
def low_bit_words(packed: Array, *, columns: int, bits: int) -> Array:
    """Repack MatMulNBits' weights as (words, columns).

    Codes are interleaved over a word's four bytes, so that a shift and a mask give four neighbours.
    """
    fields = 8 // bits
    codes = unpacked(packed.reshape(columns, -1), bits, 1).reshape(columns, -1, 4).view(np.uint32)
    result = np.zeros((columns, codes.shape[1] // fields), np.uint32)
    for field in range(fields):
        result |= codes[:, field::fields, 0] << bits * field
    return result.view(INT32).T


@reference("BlockParameters", domain=OWN_DOMAIN)
def block_parameters(parameters: Array, *, columns: int, blocks: int, bits: int) -> Array:
    """Arrange MatMulNBits' scales or zero points as (blocks, columns)."""
    rows = parameters.reshape(columns, -1)
    return (unpacked(rows, bits, 1) if rows.dtype == UINT8 else rows)[:, :blocks].T
