"""The requests of a group's members. They are immutable, since answers may come much later."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tenure.core.devices import Device
from tenure.plan.collectives import Kind

GroupKey: TypeAlias = int | str


class InstanceId(NamedTuple):
    """The name of one operation of one group."""

    group_key: GroupKey
    step_id: int
    instance_key: int | str

    def __str__(self) -> str:
        return f"operation {self.instance_key!r} of group {self.group_key!r} in step {self.step_id}"


@dataclass(frozen=True, kw_only=True)
class Join:
    """A device's request to join a group, at a given rank."""

    group_key: GroupKey
    group_size: int
    device: Device
    rank: int


@dataclass(frozen=True, kw_only=True)
class CollectiveRequest(Join):
    """A member's part in one operation. Parameters that its kind has no use for are ignored."""

    step_id: int
    instance_key: int | str
    kind: Kind
    op: str = "sum"  # for reductions: "sum", "prod", "min" or "max"
    axis: int = 0  # for an all-gather or a reduce-scatter
    is_source: bool = False  # whether this member is a broadcast's source

    @property
    def instance_id(self) -> InstanceId:
        return InstanceId(self.group_key, self.step_id, self.instance_key)
