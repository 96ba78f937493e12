"""What each operator means, in NumPy: the oracle for kernels and rewrites, and the fallback."""

from tenure.ops import fused  # noqa: F401  # importing a family registers it
from tenure.ops.registry import OWN_DOMAIN, Attributes, Operator, OperatorId, find

__all__ = ["OWN_DOMAIN", "Attributes", "Operator", "OperatorId", "find"]
