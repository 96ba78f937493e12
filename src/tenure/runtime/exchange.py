"""How a run carries out its transfer steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenure.core.cancellation import Cancellation
from tenure.core.errors import InvalidArgument
from tenure.runtime.devices import Device
from tenure.runtime.plan import CollectiveStep, RecvStep, SendStep, TransferStep
from tenure.runtime.rendezvous import Key, Rendezvous
from tenure.runtime.team import Seat
from tenure.runtime.values import copied, shape_of


@dataclass(frozen=True)
class Exchange:
    devices: Mapping[str, Device]
    rendezvous: Rendezvous
    seat: Seat | None

    def __call__(self, step: TransferStep, inputs: Sequence[Any], stop: Cancellation) -> list[Any]:
        if isinstance(step, SendStep):
            # The sender's slot is reused at once, and devices share no memory.
            message = (shape_of if step.shape_only else copied)(inputs[0])
            self.rendezvous.send(self._key(step.device, step.peer, step.edge), message)
            return []
        if isinstance(step, RecvStep):
            message = self.rendezvous.recv(self._key(step.peer, step.device, step.edge), stop)
            return [np.broadcast_to(False, message) if step.shape_only else message]
        assert isinstance(step, CollectiveStep)
        if (seat := self.seat) is None:
            raise InvalidArgument("a collective must be needed for one of the model's outputs")
        if step.group_size not in (None, seat.team_size):
            raise InvalidArgument(
                f"its group_size is {step.group_size}, but the context has {seat.team_size} devices"
            )
        return [seat.perform(step.number, step.operation, inputs[0], stop, step.axis)]

    def _key(self, source: str, destination: str, edge: str) -> Key:
        return Key(source, self.devices[source].incarnation, destination, edge)
