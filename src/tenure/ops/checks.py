"""Run-time checks of shapes and indices, for definitions that cannot check while planning."""

import numpy as np

from tenure.core.dtypes import INT64, Array
from tenure.core.errors import InvalidArgument
from tenure.ops.registry import OWN_DOMAIN, reference


@reference("CheckShape", domain=OWN_DOMAIN)
def check_shape(x: Array, found: Array, wanted: Array, *, rank: int, demand: str) -> Array:
    """Return `x` if it has this rank and `found` equals `wanted`, which fills `demand`'s braces."""
    if x.ndim != rank or not np.array_equal(found, wanted):
        raise ValueError(f"{demand.format(tuple(wanted.tolist()))}, but the shape is {x.shape}")
    return x


@reference("CheckIndices", domain=OWN_DOMAIN)
def check_indices(indices: Array, length: Array, *, name: str) -> Array:
    """Return `indices` if all lie in [0, length). Unlike in Gather, negative ones are errors."""
    outside = indices[(indices < 0) | (indices.astype(INT64) >= length)]
    if outside.size:
        raise InvalidArgument(
            f"its input {name!r} holds {outside[0]}, but must lie in [0, {length - 1}]"
        )
    return indices
