"""Limits on the size of a model. Each lies well above what real models need.

Together they keep the work of a load in proportion to the graph, and every recursion over bodies,
sizes or recipes within Python's stack. `docs/limits.md` states them.
"""

from tenure.core.errors import ResourceExhausted

MAX_FILE_BYTES = 2**31 - 1  # protobuf's limit, which external data does not count towards
MAX_NODES = 500_000  # in all graphs and bodies, once functions are inlined
MAX_OPERANDS = 10_000  # inputs of one node: every edit of it takes time for all of them
MAX_AXES = 32
MAX_PLANS = 32  # plans of a session, and variants of a body

# Together these two stay within the 100 levels that protobuf parses.
MAX_BODY_DEPTH = 24
MAX_TYPE_DEPTH = 8
MAX_CALL_DEPTH = 100

# Past these, a node is not folded, and is computed in each run instead.
FOLDED_BYTES, FOLDED_GROWTH = 16 << 20, 8  # one result; as a multiple of its inputs' bytes
ALL_FOLDED_BYTES, ALL_FOLDED_GROWTH = 512 << 20, 64  # all results; as a multiple of the weights
MAX_RECIPE_DEPTH = 64

# Past these, a shape has no closed form, and is found when its node runs.
MAX_TERMS = 256  # terms in the product of a shape's axes
MAX_SIZE_DEPTH = 32  # divisions, minima and maxima within each other
MAX_SHAPE_LENGTH = 1000  # symbols and binary digits, so that bounds fit in a float
MAX_PRODUCT = 1 << 17  # pairs of terms in one multiplication, past which planning gives up


def check_limit(count: int, limit: int, subject: str, unit: str) -> None:
    """Refuse a count above its limit, with a message such as "input 'x' has 40 axes, ..."."""
    if count > limit:
        raise ResourceExhausted(f"{subject} {count:,} {unit}, and the limit is {limit:,}")
