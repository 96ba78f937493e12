"""Builds a plan on another thread, so that a run which stops waiting does not undo the work."""

from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TypeAlias

from tenure.core.cancellation import POLL_S, Cancellation
from tenure.core.errors import ResourceExhausted
from tenure.core.ownership import Owner, Sublease
from tenure.core.system.process import process_id, start_thread

_Outcome: TypeAlias = "SimpleQueue[BaseException | None]"


class BackgroundPlanner:
    """Plans for a session on other threads, until it is closed and has no run left."""

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        # By process, the last job whose run stopped waiting. If the job fails, the next run that
        # asks for the same gets the error, which a short timeout would otherwise hide for good.
        self._abandoned: dict[int, tuple[object, _Outcome]] = owner.own({}, dict.clear)

    def plan(self, key: object, build: Callable[[], None], cancellation: Cancellation) -> None:
        """Call `build` on a thread, and wait for it. Calls with equal keys build the same plan."""
        earlier_key, outcome = self._abandoned.pop(process_id(), (None, SimpleQueue()))
        if earlier_key != key:
            outcome = self._start(build)
        try:
            error = _wait(outcome, cancellation)
        except BaseException:
            self._abandoned[process_id()] = key, outcome
            raise
        try:
            if error is not None:
                raise error
        finally:
            del error  # or it and this frame would keep each other alive

    def _start(self, build: Callable[[], None]) -> _Outcome:
        outcome: _Outcome = SimpleQueue()
        lease = Sublease(self._owner)
        try:
            start_thread(_work, build, lease, outcome)
        except RuntimeError as error:
            with lease:
                raise ResourceExhausted(f"planning could not get a thread: {error}") from None
        return outcome


def _work(build: Callable[[], None], lease: Sublease, outcome: _Outcome) -> None:
    try:
        with lease, Cancellation(switch=lease).heeded():
            build()
    except BaseException as error:
        outcome.put(error)
        del outcome  # or it, the error and this frame would keep each other alive
    else:
        outcome.put(None)


def _wait(outcome: _Outcome, cancellation: Cancellation) -> BaseException | None:
    while True:
        with suppress(Empty):
            return outcome.get(timeout=POLL_S)
        cancellation.check()
