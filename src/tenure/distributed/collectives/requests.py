"""What a member asks for in a collective, which the other members must agree with."""

from typing import NamedTuple

from tenure.core.dtypes import DType
from tenure.core.errors import Internal, InvalidArgument
from tenure.plan.collectives import Kind


class Operation(NamedTuple):
    """A kind of collective and its parameters. Those that the kind has no use for are ignored."""

    kind: Kind
    op: str = "sum"  # for reductions: "sum", "prod", "min" or "max"
    axis: int = 0  # for an all-gather or a reduce-scatter
    source: int = 0  # for a broadcast, the rank that gives the tensor


class InstanceId(NamedTuple):
    """The name of one operation of one group."""

    group_key: int | str
    step_id: int
    instance_key: int

    def __str__(self) -> str:
        return f"operation {self.instance_key!r} of group {self.group_key!r} in step {self.step_id}"


class CollectiveRequest(NamedTuple):
    """A member's part in one operation, and the type of its tensor."""

    instance_id: InstanceId
    device: str
    operation: Operation
    dtype: DType
    shape: tuple[int, ...]

    def check_against(self, first: "CollectiveRequest") -> None:
        """Raise if this request disagrees with the first one for its operation."""
        given, agreed = _terms(self), _terms(first)
        if term := next((term for term in agreed if given[term] != agreed[term]), None):
            error = InvalidArgument if term in ("shape", "axis") else Internal
            raise error(
                f"the members disagree on the {term} of {self.instance_id}: {agreed[term]} "
                f"on {first.device}, but {given[term]} on {self.device}"
            )


def _terms(request: CollectiveRequest) -> dict[str, object]:
    """The values that members must agree on. The kind is first, as it decides the others."""
    kind, op, axis, source = request.operation
    terms: dict[str, object] = {"kind": kind, "dtype": request.dtype, "shape": request.shape}
    if kind in (Kind.ALL_REDUCE, Kind.REDUCE_SCATTER):
        terms["op"] = op
    if kind in (Kind.ALL_GATHER, Kind.REDUCE_SCATTER):
        terms["axis"] = axis + (max(1, len(request.shape)) if axis < 0 else 0)
    if kind == Kind.BROADCAST:
        terms["source"] = source
    return terms
