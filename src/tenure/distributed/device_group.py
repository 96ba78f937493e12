"""A group of devices in this process, and the steps in which its members meet."""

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
from tenure.distributed.rendezvous import Key, Rendezvous
from tenure.plan.collectives import Kind

_numbers = itertools.count()  # of groups and of steps


class CollectiveRound:
    """One step of a team: a rendezvous, and who has come and gone."""

    def __init__(self, group: "DeviceGroup") -> None:
        self.group = group
        self.step_id = next(_numbers)
        self.rendezvous = Rendezvous()
        self.came: set[int] = set()
        self.gone: set[int] = set()

    def perform(
        self, rank: int, key: int, kind: Kind, array: Array, stop: Cancellation, **parameters: Any
    ) -> Array:
        """One member's part in the meeting's operation number `key`."""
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
    """A member's rank is its place in `devices`."""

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
        """For members that act on their own: the nth turn of each is one meeting."""
        turn = next(self._turns[rank])
        round_ = self._rounds.setdefault(turn, CollectiveRound(self))
        round_.came.add(rank)
        if self._disbanded:
            self.disband()
        return turn, round_

    def leave(self, turn: int, round_: CollectiveRound, rank: int) -> None:
        round_.gone.add(rank)
        if len(round_.gone) == len(self.devices):
            self._rounds.pop(turn, None)
            round_.end()

    def disband(self) -> None:
        """Nobody else will come, so wake those who wait for somebody."""
        self._disbanded = True
        for round_ in list(self._rounds.values()):
            if len(round_.came) < len(self.devices):
                round_.rendezvous.abort(Closed("the context closed before all members had come"))


class Participant:
    """One member's turn, which begins when this is made and ends with the `with` block.

    A member that fails in its turn fails the others in theirs, even if they come later.
    """

    def __init__(self, group: DeviceGroup, device: str) -> None:
        self.group_size = len(group.devices)
        self._device = device
        self._rank = [member.name for member in group.devices].index(device)
        self._turn, self._round = group.next_round(self._rank)
        self._took_part = False
        self.step_id = self._round.step_id

    def act_elsewhere(self, on_end: Callable[[Any], object]) -> None:
        """The member's collectives run in another process. `on_end` gets the error that ends the
        meeting, be it a member's failure or just the end of all their turns.
        """
        self._took_part = True
        never = Key(self._device, 0, self._device, "the end")
        self._round.rendezvous.recv_async(never, lambda _, error: on_end(error), Cancellation())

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
