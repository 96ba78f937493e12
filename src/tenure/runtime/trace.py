"""Times each step of the runs that are made within a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tenure.plan.steps import Step


class Event(NamedTuple):
    """The timing of one step. A body's events come before, and lie within, that of its step."""

    step: Step
    start_ns: int  # by `time.perf_counter_ns`
    stop_ns: int
    thread: int
    process: int | None = None  # set if the step ran in a cluster's worker
    products: int = 0


MAX_EVENTS = 500_000  # about 100 MB; later events are dropped
EVENTS: ContextVar[list[Event] | None] = ContextVar("events", default=None)


@contextmanager
def recording() -> Iterator[list[Event]]:
    """Record an event for each step in the block, at a cost of a few microseconds a step."""
    events: list[Event] = []
    token = EVENTS.set(events)
    try:
        yield events
    finally:
        EVENTS.reset(token)
