"""What the members of a group must agree on before one operation moves any data."""

import math
from dataclasses import dataclass

from tenure.core.dtypes import DType
from tenure.core.errors import Internal, InvalidArgument
from tenure.distributed.collectives.groups import Members
from tenure.distributed.collectives.records import Record
from tenure.distributed.collectives.requests import CollectiveRequest
from tenure.distributed.collectives.rings import default_offsets
from tenure.plan.collectives import Kind


@dataclass(frozen=True)
class Instance:
    """The resolver's answer, which is the same for every member."""

    offsets: tuple[int, ...]
    source_rank: int | None


class InstanceRecord(Record):
    """Checks each request for an operation against the first, which fixes kind and type."""

    def __init__(self) -> None:
        self.instance: Instance | None = None
        self._first: tuple[CollectiveRequest, dict[str, object]] | None = None
        self._is_source: dict[int, bool] = {}  # by rank

    def admit(
        self, request: CollectiveRequest, dtype: DType, shape: tuple[int, ...], members: Members
    ) -> None:
        given = _terms(request, dtype, shape)
        first, agreed = self._first = self._first or (request, given)
        if term := next((term for term in agreed if given[term] != agreed[term]), None):
            error = InvalidArgument if term in ("shape", "axis") else Internal
            self.fail(
                error(
                    f"the members disagree on the {term} of {request.instance_id}: {agreed[term]} "
                    f"on {first.device.name}, but {given[term]} on {request.device.name}"
                )
            )
        elif request.kind == Kind.BROADCAST:
            self._find_source(request, members)
        elif self.instance is None:
            size = math.prod(shape) * dtype.itemsize
            self.instance = Instance(default_offsets(members, size), None)

    def _find_source(self, request: CollectiveRequest, members: Members) -> None:
        self._is_source[request.rank] = request.is_source
        sources = [rank for rank, is_source in self._is_source.items() if is_source]
        everyone_is_here = len(self._is_source) == len(members)
        if len(sources) > 1 or (everyone_is_here and not sources):
            found = " and ".join(members[rank].name for rank in sources) or "none"
            self.fail(Internal(f"{request.instance_id} needs one source, but has {found}"))
        elif everyone_is_here:
            self.instance = Instance((), sources[0])


def _terms(request: CollectiveRequest, dtype: DType, shape: tuple[int, ...]) -> dict[str, object]:
    """The values that members must agree on. The kind is first, as it decides the others."""
    terms: dict[str, object] = {"kind": request.kind, "dtype": dtype, "shape": shape}
    if request.kind in (Kind.ALL_REDUCE, Kind.REDUCE_SCATTER):
        terms["op"] = request.op
    if request.kind in (Kind.ALL_GATHER, Kind.REDUCE_SCATTER):
        terms["axis"] = request.axis + (max(1, len(shape)) if request.axis < 0 else 0)
    return terms
