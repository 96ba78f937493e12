"""Which devices form a group, and in what order."""

from collections.abc import Sequence
from itertools import groupby
from typing import TypeAlias

from tenure.core.devices import Device, DeviceName
from tenure.core.errors import Error, FailedPrecondition, Internal, InvalidArgument
from tenure.distributed.collectives.records import Record
from tenure.distributed.collectives.requests import Join

Members: TypeAlias = tuple[Device, ...]  # by rank


class GroupRecord(Record):
    """Collects joins until the group is full. The first one fixes its size and device type."""

    def __init__(self, first: Join, ring_order: Sequence[int]) -> None:
        self.members: Members | None = None
        self._first = first
        self._ring_order = ring_order
        self._joins: dict[str, Join] = {}

    def admit(self, join: Join) -> None:
        if error := self.error or self._objection(join):
            self.fail(error)
            return
        self._joins.setdefault(join.device.name, join)
        if self.members is None and len(self._joins) == join.group_size:
            self.members = _in_rank_order(list(self._joins.values()), self._ring_order)

    def _objection(self, join: Join) -> Error | None:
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

        if (join.rank is None) != (first.rank is None):
            return InvalidArgument(f"{refusal}: either every member gives a rank, or none")
        if join.rank is None or (earlier is not None and earlier.rank == join.rank):
            return None
        if earlier is not None:
            return InvalidArgument(f"{refusal} with rank {join.rank}: it has rank {earlier.rank}")
        if not 0 <= join.rank < size:
            return InvalidArgument(f"{refusal} with rank {join.rank}: ranks are 0 to {size - 1}")
        if any(other.rank == join.rank for other in self._joins.values()):
            return InvalidArgument(f"{refusal} with rank {join.rank}, which is taken")
        return None


def _in_rank_order(joins: Sequence[Join], ring_order: Sequence[int]) -> Members:
    if explicit := {join.rank: join.device for join in joins if join.rank is not None}:
        return tuple(explicit[rank] for rank in range(len(joins)))
    devices = {DeviceName.parse_full(join.device.name): join.device for join in joins}
    members: list[Device] = []
    for _, names in groupby(sorted(devices), lambda name: name.address_space):
        by_id = {name.id: devices[name] for name in names}
        order = ring_order if sorted(ring_order) == list(by_id) else by_id
        members += [by_id[device_id] for device_id in order]
    return tuple(members)
