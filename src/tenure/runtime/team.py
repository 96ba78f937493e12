"""A group of devices in this process, and the steps in which its members meet."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import Array
from tenure.core.errors import Aborted, Closed, Error
from tenure.runtime.collectives import Join, Kind, LocalResolver, LocalTransport, Request, perform
from tenure.runtime.devices import Device
from tenure.runtime.rendezvous import Rendezvous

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

    @contextmanager
    def attend(self, rank: int) -> Iterator[Meeting]:
        """For members that act on their own: the nth turn of each is one meeting.

        A member that fails in its turn fails the others in theirs, even if they come later.
        """
        turn = next(self._turns[rank])
        meeting = self._meetings.setdefault(turn, Meeting(self))
        meeting.came.add(rank)
        if self._disbanded:
            self.disband()
        try:
            yield meeting
        except BaseException as error:
            cause = error.detail if isinstance(error, Error) else type(error).__name__
            meeting.rendezvous.abort(Aborted(f"{self.devices[rank].name} failed: {cause}"))
            raise
        finally:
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
