"""Gives each draw of a seeded node a seed of its own.

The seed follows from the number of the session's run, and from how often the node has run within
that. So it does not depend on the plan, and a run that starts again repeats its draws.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tenure import ops
from tenure.plan.steps import HostStep, Origin, Step

# 2**32 over the golden ratio and over the plastic number, so that nearby seeds rarely collide.
_RUN_STRIDE, _CALL_STRIDE = 0x9E3779B9, 0xC13FA9A9


class _Run:
    def __init__(self, number: int) -> None:
        self.number = number
        self.calls: defaultdict[Origin, Iterator[int]] = defaultdict(itertools.count)


_run: ContextVar[_Run] = ContextVar("run")


def is_seeded(step: Step) -> bool:
    if not isinstance(step, HostStep) or "seed" not in step.attributes:
        return False
    return not ops.get(step.operator).deterministic


@contextmanager
def drawing_for(run_number: int) -> Iterator[None]:
    """Set the run's number for one attempt at running a plan that has seeded steps."""
    token = _run.set(_Run(run_number))
    try:
        yield
    finally:
        _run.reset(token)


def run_number() -> int:
    """The number that `drawing_for` was given, for passing on to other processes."""
    return _run.get().number


def next_attributes(step: HostStep) -> ops.Attributes:
    """A seeded step's attributes for its next call."""
    run = _run.get()
    shift = run.number * _RUN_STRIDE + next(run.calls[step.origins[0]]) * _CALL_STRIDE
    return {**step.attributes, "seed": int(step.attributes["seed"]) + shift}
