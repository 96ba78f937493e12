"""A group of devices in this process, and the rounds in which they run collectives."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

from tenure.core.cancellation import Cancellation
from tenure.core.devices import Device
from tenure.core.dtypes import Array
from tenure.core.errors import Aborted, Closed, Error
from tenure.distributed.collectives.member import Member
from tenure.distributed.collectives.requests import Operation
from tenure.distributed.collectives.resolver import Resolver
from tenure.distributed.collectives.transport import LocalTransport
from tenure.distributed.rendezvous import Rendezvous

_numbers = itertools.count()  # keys of groups, and ids of steps


class CollectiveRound:
    """A step that a group takes together: its rendezvous, and the ranks that joined and left."""

    def __init__(self, group: "DeviceGroup") -> None:
        self.group = group
        self.step_id = next(_numbers)
        self.rendezvous = Rendezvous()
        self.joined: set[int] = set()
        self.left: set[int] = set()

    def member(self, rank: int) -> Member:
        group, transport = self.group, LocalTransport(self.rendezvous)
        return Member(group.key, self.step_id, group.devices, rank, group.resolver.admit, transport)

    def end(self) -> None:
        self.group.resolver.end_step(self.step_id)
        self.rendezvous.close()


class DeviceGroup:
    """Devices that run collectives together. A member's rank is its index in `devices`."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = tuple(devices)
        self.key = next(_numbers)
        self.resolver = Resolver()
        self._turns = [itertools.count() for _ in devices]
        self._rounds: dict[int, CollectiveRound] = {}
        self._disbanded = False

    def next_round(self, rank: int) -> tuple[int, CollectiveRound]:
        """Join a member's next round. The nth calls of all members share one round."""
        turn = next(self._turns[rank])
        current = self._rounds.setdefault(turn, CollectiveRound(self))
        current.joined.add(rank)
        if self._disbanded:
            self.disband()
        return turn, current

    def leave(self, turn: int, current: CollectiveRound, rank: int) -> None:
        current.left.add(rank)
        if len(current.left) == len(self.devices):
            self._rounds.pop(turn, None)
            current.end()

    def disband(self) -> None:
        """Abort each round that still lacks a rank, so that waiting ranks raise `Closed`."""
        self._disbanded = True
        for current in list(self._rounds.values()):
            if len(current.joined) < len(self.devices):
                current.rendezvous.abort(Closed("the context closed before all members had come"))


class Participant:
    """A member's part in one round, from its creation to the end of the `with` block.

    A member that fails also fails the others in that round, even those that join later.
    """

    def __init__(self, group: DeviceGroup, device: str) -> None:
        self.group_size = len(group.devices)
        self._device = device
        self._rank = [member.name for member in group.devices].index(device)
        self._turn, self._round = group.next_round(self._rank)
        self._took_part = False
        self.step_id = self._round.step_id

    def act_elsewhere(self, on_end: Callable[[Any], object]) -> None:
        """Note that the member's collectives run in another process.

        `on_end` gets the error that ends the round: a member's failure, or that all have left.
        """
        self._took_part = True
        self._round.rendezvous.on_abort(on_end)

    def perform(self, key: int, operation: Operation, tensor: Array, stop: Cancellation) -> Array:
        self._took_part = True
        return self._round.member(self._rank).perform(key, operation, tensor, stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            cause = error.detail if isinstance(error, Error) else type(error).__name__
            self._round.rendezvous.abort(Aborted(f"{self._device} failed: {cause}"))
        elif not self._took_part:
            self._round.rendezvous.abort(Aborted(f"{self._device} needed no collective"))
        self._round.group.leave(self._turn, self._round, self._rank)
