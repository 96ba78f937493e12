"""Names for collective operations, shared by plans and the code that performs them."""

from enum import StrEnum


class Kind(StrEnum):
    """A kind of collective operation."""

    ALL_REDUCE = "all_reduce"
    ALL_GATHER = "all_gather"
    REDUCE_SCATTER = "reduce_scatter"
    BROADCAST = "broadcast"
    ALL_TO_ALL = "all_to_all"
