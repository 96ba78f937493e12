"""A lock that survives `fork`."""

import threading

from tenure.core.cancellation import POLL_S, Cancellation
from tenure.core.system.process import process_id


class ProcessLock:
    """A reentrant lock that a forked child gets anew, since its parent's may be held forever.

    What it guards must be consistent at every moment: build aside, and switch in one assignment.
    """

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def held(self) -> threading.RLock:
        """The bare lock, for a `with`. Its exit is not Python code, so Ctrl-C cannot skip it."""
        return self._by_process.setdefault(process_id(), threading.RLock())

    def wait_until_free(self, cancellation: Cancellation) -> None:
        lock = self.held()
        try:
            while not lock.acquire(timeout=POLL_S):
                cancellation.check()
        finally:
            try:  # noqa: SIM105  # `suppress` would be one more place for Ctrl-C to land
                lock.release()
            except RuntimeError:
                pass
