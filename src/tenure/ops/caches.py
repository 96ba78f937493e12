"""The key-value cache of a decoder whose sequences differ in length."""

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import Array
from tenure.ops.arguments import check_shape
from tenure.ops.registry import OWN_DOMAIN, reference


@reference("ExtendCache", domain=OWN_DOMAIN)
def extend_cache(past: Array, new: Array, lasts: Array, total: Array) -> Array:
    """Append `new` to the cache `past`. Both are (batch, heads, positions, depth).

    The result has room for `past` and for `total`. The new rows of sequence b end at position
    lasts[b], or start at 0 if there are too many. Rows of `past` come before them, and zeros after.
    """
    batch, heads, count, depth = new.shape
    check_shape("the cache", past, (batch, heads, past.shape[2], depth))
    check_shape("seqlens_k", lasts, (batch,))
    if total < count:
        raise ValueError(f"total_sequence_length is {total}, but there are {count} new tokens")
    shape = batch, heads, max(past.shape[2], int(total)), depth
    afford(shape, past.dtype)
    present, most = np.zeros(shape, past.dtype), min(int(total), past.shape[2] + count) - 1
    for sequence, last in enumerate(map(int, lasts)):
        if not 0 <= last <= most:
            raise ValueError(f"seqlens_k holds {last}, but must lie in [0, {most}]")
        start = max(last + 1 - count, 0)
        present[sequence, :, :start] = past[sequence, :, :start]
        present[sequence, :, start : start + count] = new[sequence]
    return present
