"""Collective operations on eager tensors."""

from collections.abc import Sequence
from typing import Any

from tenure.core.cancellation import Cancellation
from tenure.core.devices import Device
from tenure.core.errors import InvalidArgument
from tenure.distributed.collectives.requests import Operation
from tenure.distributed.device_group import DeviceGroup
from tenure.eager.tensors import Dispatcher, Tensor
from tenure.plan.collectives import Kind


class Group:
    """Devices that perform collectives, each of which takes and gives a tensor per rank.

    `op` is "sum", "prod", "min" or "max". Sums have one fixed order, so all members get the same
    bits. Any number of threads may use a group at once.
    """

    def __init__(self, dispatcher: Dispatcher, devices: Sequence[Device]) -> None:
        names = [device.name for device in devices]
        if not names or len(set(names)) != len(names):
            raise InvalidArgument(f"a group needs one or more different devices, not {names}")
        if others := [device.name for device in devices if device.type != "CPU"]:
            raise InvalidArgument(f"the members of a group are CPU devices, not {others[0]}")
        self._dispatcher = dispatcher
        self._group = DeviceGroup(devices)

    @property
    def devices(self) -> tuple[Device, ...]:
        return self._group.devices

    def __len__(self) -> int:
        return len(self.devices)

    def all_reduce(
        self, tensors: Sequence[Any], op: str = "sum", *, timeout: float | None = None
    ) -> list[Tensor]:
        """Reduce the tensors elementwise, and give every member the result."""
        return self._perform(Operation(Kind.ALL_REDUCE, op), tensors, timeout)

    def all_gather(
        self, tensors: Sequence[Any], axis: int = 0, *, timeout: float | None = None
    ) -> list[Tensor]:
        """Concatenate the tensors along `axis`, and give every member the result."""
        return self._perform(Operation(Kind.ALL_GATHER, axis=axis), tensors, timeout)

    def reduce_scatter(
        self,
        tensors: Sequence[Any],
        op: str = "sum",
        axis: int = 0,
        *,
        timeout: float | None = None,
    ) -> list[Tensor]:
        """Reduce the tensors, cut the result evenly along `axis`, and give member r part r."""
        return self._perform(Operation(Kind.REDUCE_SCATTER, op, axis), tensors, timeout)

    def broadcast(
        self, tensors: Sequence[Any], source: int = 0, *, timeout: float | None = None
    ) -> list[Tensor]:
        """Give every member the tensor of rank `source`. The others give only dtype and shape."""
        if source not in range(len(self)):
            raise InvalidArgument(f"the source is {source!r}, not a rank from 0 to {len(self) - 1}")
        return self._perform(Operation(Kind.BROADCAST, source=int(source)), tensors, timeout)

    def all_to_all(self, tensors: Sequence[Any], *, timeout: float | None = None) -> list[Tensor]:
        """Exchange equal blocks of the flat tensors: block r of a result comes from member r."""
        return self._perform(Operation(Kind.ALL_TO_ALL), tensors, timeout)

    def _perform(
        self, operation: Operation, tensors: Sequence[Any], timeout: float | None
    ) -> list[Tensor]:
        dispatcher, stop = self._dispatcher, Cancellation(timeout)
        if not isinstance(tensors, Sequence) or len(tensors) != len(self):
            raise InvalidArgument(
                f"{operation.kind} takes a list of {len(self)} tensors, one for each member"
            )
        with dispatcher.resources.owner.lease(stop):
            return dispatcher.collective(self._group, operation, tensors, stop)
