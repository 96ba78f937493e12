"""What each operator means, in NumPy: the oracle for kernels and rewrites, and the fallback."""

from tenure.ops import (  # noqa: F401  # importing a family registers it
    activations,
    arithmetic,
    convolution,
    creation,
    fused,
    indexing,
    linear_algebra,
    logic,
    normalization,
    pooling,
    reductions,
    resize,
    shapes,
    slicing,
)
from tenure.ops.registry import OWN_DOMAIN, Attributes, Operator, OperatorId, find, get

__all__ = ["OWN_DOMAIN", "Attributes", "Operator", "OperatorId", "find", "get"]
