"""What a definition demands of a shape, for the runs in which planning cannot see to it."""

import numpy as np

from tenure.core.dtypes import Array
from tenure.ops.registry import OWN_DOMAIN, reference


@reference("CheckShape", domain=OWN_DOMAIN)
def check_shape(x: Array, found: Array, wanted: Array, *, rank: int, demand: str) -> Array:
    """`x`, if it has this rank and the two lists agree. `wanted` fills any braces in `demand`."""
    if x.ndim != rank or not np.array_equal(found, wanted):
        raise ValueError(f"{demand.format(tuple(wanted.tolist()))}, but the shape is {x.shape}")
    return x
