"""A lock that survives `fork`."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tenure.core.cancellation import Cancellation

_POLL_S = 0.02


class ProcessLock:
    """Reentrant. A forked child gets one of its own, since the parent's may be held for good.

    So what it guards must be whole at every moment: build aside, and switch in one assignment.
    """

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    @contextmanager
    def held(self, cancellation: Cancellation | None = None) -> Iterator[None]:
        lock = self._by_process.setdefault(os.getpid(), threading.RLock())
        while not lock.acquire(timeout=_POLL_S):
            if cancellation is not None:
                cancellation.check()
        try:
            yield
        finally:
            lock.release()
