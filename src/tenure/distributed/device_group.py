"""A group of devices in this process, and the steps in which its members meet."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, Self

from tenure.core.cancellation import Cancellation
from tenure.core.devices import Device
from tenure.core.dtypes import Array
from tenure.core.errors import Aborted, Closed, Error
from tenure.distributed.collectives import Join, LocalResolver, LocalTransport, Request, perform
from tenure.distributed.rendezvous import Key, Rendezvous
from tenure.plan.collectives import Kind

_numbers = itertools.count()  # of groups and of steps


class Meeting:
    """One step of a team: a rendezvous, and who has come and gone."""

    def __init__(self, team: "Team") -> None:
        self.team = team
        self.step_id = next(_numbers)
        self.rendezvous = Rendezvous()
        self.came: set[int] = set()
        self.gone: set[int] = set()

    def perform(
        self, rank: int, key: int, kind: Kind, array: Array, stop: Cancellation, **parameters: Any
    ) -> Array:
        """One member's part in the meeting's operation number `key`."""
        team = self.team
        request = Request(
            **vars(team.joins[rank]),
            step_id=self.step_id,
            instance_key=key,
            kind=kind,
            **parameters,
        )
        return perform(team.resolver, LocalTransport(self.rendezvous), request, array, stop)

    def end(self) -> None:
        self.team.resolver.end_step(self.step_id)
        self.rendezvous.close()


class Team:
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
        self._meetings: dict[int, Meeting] = {}
        self._disbanded = False

    def next_meeting(self, rank: int) -> tuple[int, Meeting]:
        """For members that act on their own: the nth turn of each is one meeting."""
        turn = next(self._turns[rank])
        meeting = self._meetings.setdefault(turn, Meeting(self))
        meeting.came.add(rank)
        if self._disbanded:
            self.disband()
        return turn, meeting

    def leave(self, turn: int, meeting: Meeting, rank: int) -> None:
        meeting.gone.add(rank)
        if len(meeting.gone) == len(self.devices):
            self._meetings.pop(turn, None)
            meeting.end()

    def disband(self) -> None:
        """Nobody else will come, so wake those who wait for somebody."""
        self._disbanded = True
        for meeting in list(self._meetings.values()):
            if len(meeting.came) < len(self.devices):
                meeting.rendezvous.abort(Closed("the context closed before all members had come"))


class Seat:
    """One member's turn, which begins when this is made and ends with the `with` block.

    A member that fails in its turn fails the others in theirs, even if they come later.
    """

    def __init__(self, team: Team, device: str) -> None:
        self.team_size = len(team.devices)
        self._device = device
        self._rank = [member.name for member in team.devices].index(device)
        self._turn, self._meeting = team.next_meeting(self._rank)
        self._took_part = False
        self.step_id = self._meeting.step_id

    def act_elsewhere(self, on_end: Callable[[Any], object]) -> None:
        """The member's collectives run in another process. `on_end` gets the error that ends the
        meeting, be it a member's failure or just the end of all their turns.
        """
        self._took_part = True
        never = Key(self._device, 0, self._device, "the end")
        self._meeting.rendezvous.recv_async(never, lambda _, error: on_end(error), Cancellation())

    def perform(self, key: int, kind: Kind, array: Array, stop: Cancellation, axis: int) -> Array:
        self._took_part = True
        return self._meeting.perform(self._rank, key, kind, array, stop, axis=axis)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is not None:
            cause = error.detail if isinstance(error, Error) else type(error).__name__
            self._meeting.rendezvous.abort(Aborted(f"{self._device} failed: {cause}"))
        elif not self._took_part:
            self._meeting.rendezvous.abort(Aborted(f"{self._device} needed no collective"))
        self._meeting.team.leave(self._turn, self._meeting, self._rank)
