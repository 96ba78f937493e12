"""Times each step of the runs that are made within a block."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tenure.plan.steps import Step


class Event(NamedTuple):
    """The steps of a body come before the step that holds them, and lie within its time."""

    step: Step
    start_ns: int  # by `time.perf_counter_ns`
    stop_ns: int
    thread: int
    process: int | None = None  # if it was a worker's
    products: int = 0


MAX_EVENTS = 500_000  # which take about 100 MB. Later ones are dropped.
EVENTS: ContextVar[list[Event] | None] = ContextVar("events", default=None)


@contextmanager
def recording() -> Iterator[list[Event]]:
    """Such a run returns to Python after every step, which costs a few microseconds each."""
    events: list[Event] = []
    token = EVENTS.set(events)
    try:
        yield events
    finally:
        EVENTS.reset(token)
