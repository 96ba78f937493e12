"""Which devices form a group, and in what order."""

from typing import TypeAlias

from tenure.core.devices import Device
from tenure.core.errors import Error, FailedPrecondition, Internal, InvalidArgument
from tenure.distributed.collectives.records import Record
from tenure.distributed.collectives.requests import Join

Members: TypeAlias = tuple[Device, ...]  # by rank


class GroupRecord(Record):
    """Collects joins until the group is full. The first one fixes its size and device type."""

    def __init__(self, first: Join) -> None:
        self.members: Members | None = None
        self._first = first
        self._joins: dict[str, Join] = {}

    def admit(self, join: Join) -> None:
        if error := self.error or self._check(join):
            self.fail(error)
            return
        self._joins.setdefault(join.device.name, join)
        if self.members is None and len(self._joins) == join.group_size:
            by_rank = {other.rank: other.device for other in self._joins.values()}
            self.members = tuple(by_rank[rank] for rank in range(join.group_size))

    def _check(self, join: Join) -> Error | None:
        first, device, size = self._first, join.device, join.group_size
        refusal = f"{device.name} cannot join group {join.group_key!r}"
        if size < 1:
            return InvalidArgument(f"{refusal} with a size of {size}")
        if size != first.group_size:
            return Internal(f"{refusal} with a size of {size}: its size is {first.group_size}")
        if device.type != first.device.type:
            return Internal(f"{refusal}, whose devices are of type {first.device.type}")

        earlier = self._joins.get(device.name)
        if earlier is None and len(self._joins) == size:
            return Internal(f"{refusal}, which already has its {size} members")
        if earlier is not None and earlier.device.incarnation != device.incarnation:
            return FailedPrecondition(f"{refusal} again: it has restarted since it first did")

        if earlier is not None and earlier.rank == join.rank:
            return None
        if earlier is not None:
            return InvalidArgument(f"{refusal} with rank {join.rank}: it has rank {earlier.rank}")
        if not 0 <= join.rank < size:
            return InvalidArgument(f"{refusal} with rank {join.rank}: ranks are 0 to {size - 1}")
        if any(other.rank == join.rank for other in self._joins.values()):
            return InvalidArgument(f"{refusal} with rank {join.rank}, which is taken")
        return None
