"""Tenure's own operators: what rewrites fuse a subgraph into, and how weights are packed."""

import numpy as np

from tenure.core.dtypes import Array
from tenure.ops.registry import OWN_DOMAIN, reference


@reference("Attention", domain=OWN_DOMAIN)
def attention(
    queries: Array,
    keys: Array,
    values: Array,
    mask: Array | None = None,
    *,
    scale: float,
    zero_nan: int = 0,
) -> Array:
    """softmax(scale * queries @ keys + mask) @ values, where `keys` is (..., depth, count).

    With `zero_nan`, weights that are NaN count as zero, as PyTorch has it for a row that is
    wholly masked.
    """
    scores = queries @ keys * queries.dtype.type(scale)
    if mask is not None:
        scores = scores + mask
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    weights /= weights.sum(-1, keepdims=True)
    result: Array = (np.where(np.isnan(weights), 0, weights) if zero_nan else weights) @ values
    return result


@reference("Panels", domain=OWN_DOMAIN)
def panels(matrices: Array, *, width: int) -> Array:
    """(..., depth, columns) as (..., panels, depth, width), with zeros after the last column."""
    *leading, columns = matrices.shape
    count = -(-columns // width)
    if spare := count * width - columns:
        matrices = np.pad(matrices, [(0, 0)] * len(leading) + [(0, spare)])
    return matrices.reshape(*leading, count, width).swapaxes(-2, -3)
