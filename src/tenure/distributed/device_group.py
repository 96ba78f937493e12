"""A group of devices in this process, and the rounds in which they run collectives."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

from tenure.core.cancellation import Cancellation
from tenure.core.devices import Device
from tenure.core.dtypes import Array
from tenure.core.errors import Aborted, Closed, Error
from tenure.distributed.collectives import (
    CollectiveRequest,
    Join,
    LocalResolver,
    LocalTransport,
    perform,
)
from tenure.distributed.rendezvous import Rendezvous
from tenure.plan.collectives import Kind

_numbers = itertools.count()  # keys of groups, and ids of steps


class CollectiveRound:
    """A step that a group takes together: its rendezvous, and the ranks that joined and left."""

    def __init__(self, group: "DeviceGroup") -> None:
        self.group = group
        self.step_id = next(_numbers)
        self.rendezvous = Rendezvous()
        self.joined: set[int] = set()
        self.left: set[int] = set()

    def perform(
        self, rank: int, key: int, kind: Kind, array: Array, stop: Cancellation, **parameters: Any
    ) -> Array:
        """Do one member's part of the round's operation number `key`."""
        group = self.group
        request = CollectiveRequest(
            **vars(group.joins[rank]),
            step_id=self.step_id,
            instance_key=key,
            kind=kind,
            **parameters,
        )
        return perform(group.resolver, LocalTransport(self.rendezvous), request, array, stop)

    def end(self) -> None:
        self.group.resolver.end_step(self.step_id)
        self.rendezvous.close()


class DeviceGroup:
    """Devices that run collectives together. A member's rank is its index in `devices`."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = tuple(devices)
        self.resolver = LocalResolver()
        key, size = next(_numbers), len(devices)
        self.joins = [
            Join(group_key=key, group_size=size, device=device, rank=rank)
            for rank, device in enumerate(devices)
        ]
        for join in self.joins:
            self.resolver.join_group(join)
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

    def perform(self, key: int, kind: Kind, array: Array, stop: Cancellation, axis: int) -> Array:
        self._took_part = True
        return self._round.perform(self._rank, key, kind, array, stop, axis=axis)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            cause = error.detail if isinstance(error, Error) else type(error).__name__
            self._round.rendezvous.abort(Aborted(f"{self._device} failed: {cause}"))
        elif not self._took_part:
            self._round.rendezvous.abort(Aborted(f"{self._device} needed no collective"))
        self._round.group.leave(self._turn, self._round, self._rank)
