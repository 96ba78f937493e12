"""Keeps Python's garbage collector from scanning a large graph repeatedly while it is built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from tenure.core.system.process import after_fork

_NEVER = 2**31 - 1
_usual: list[int] = []  # the threshold to go back to


@contextmanager
def full_collections_postponed() -> Iterator[None]:
    """Postpone full collections, which take a third of a large load. Young ones still run.

    Where blocks overlap, the first to end restores the threshold, which only costs the others time.
    """
    young, middle, old = gc.get_threshold()
    try:
        if old != _NEVER:
            _usual[:] = [old]
            gc.set_threshold(young, middle, _NEVER)
        yield
    finally:
        _restore()


def _restore() -> None:
    young, middle, old = gc.get_threshold()
    if old == _NEVER and _usual:
        gc.set_threshold(young, middle, _usual[0])


after_fork(_restore)  # the child lacks the thread that would restore it
