"""Admits large runs only while the process has room for them, whichever sessions they belong to.

Memory is taken page by page as a run goes on, so the system cannot refuse it: it would kill the
process instead. A run therefore claims what it is about to touch.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol
from weakref import WeakSet

from tenure.core import budget
from tenure.core.cancellation import POLL_S, Cancellation
from tenure.core.errors import ResourceExhausted
from tenure.core.locks import ProcessLock
from tenure.core.system.memory import return_heap
from tenure.core.system.process import after_fork
from tenure.core.system.resources import resident_memory

MIN_CLAIM_BYTES = budget.MACHINE_BYTES // 256  # smaller runs skip admission, and its cost


class IdleMemory(Protocol):
    """Memory that is kept between runs, and can be released when a run needs room."""

    def release_all(self) -> None: ...


class Claim:
    """The memory that one run has been allowed to take, until `close`."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.nbytes = 0
        self.is_waiting = False

    def add(self, nbytes: int, held: int, cancellation: Cancellation) -> None:
        """Claim more memory. Wait while other runs hold it, or raise if it cannot fit at all.

        `held` is the working memory that the run has already. Runs go in order of arrival, but
        those that hold much go first, since the others may need what they hold.
        """
        is_holder = held >= MIN_CLAIM_BYTES or any(c.thread == self.thread for c in _claims.copy())
        with blocked():
            try:
                _queue.insert(0 if is_holder else len(_queue), self)
                while not ((is_holder or _queue[0] is self) and self._try_add(nbytes)):
                    self.is_waiting = True
                    cancellation.check()
                    time.sleep(POLL_S)
            finally:
                _queue.remove(self)

    def close(self) -> None:
        _claims.discard(self)

    def _try_add(self, nbytes: int) -> bool:
        with _lock.held():
            # What others have touched counts twice, which can only make this one wait.
            others = [claim.nbytes for claim in _claims.copy() if claim.thread not in _blocked]
            if nbytes and nbytes + sum(others) > _room():
                if others:
                    return False
                _release_idle_memory()
                if nbytes > (room := _room()):
                    raise ResourceExhausted(
                        f"a run with inputs of these sizes would take {nbytes:,} more bytes, but "
                        f"this process has only {max(room, 0):,} left of {budget.MACHINE_BYTES:,}"
                    )
            self.nbytes += nbytes
            _claims.add(self)
            _blocked.discard(self.thread)
            return True


_lock = ProcessLock()
_claims: set[Claim] = set()
_queue: list[Claim] = []  # claims that wait for room
_blocked: set[int] = set()  # threads that wait for room or for another run
_idle: WeakSet[IdleMemory] = WeakSet()
for _state in (_claims, _queue, _blocked):
    after_fork(_state.clear)


def is_contended() -> bool:
    """Whether a run waits for room, so that one which ends should keep no memory."""
    return any(claim.is_waiting for claim in _queue.copy())


@contextmanager
def blocked() -> Iterator[None]:
    """Mark this thread as waiting for another run, so that nobody waits for its claims."""
    thread = threading.get_ident()
    try:
        _blocked.add(thread)
        yield
    finally:
        _blocked.discard(thread)


def register_idle(memory: IdleMemory) -> None:
    """Have this memory released before any run is refused."""
    with _lock.held():
        _idle.add(memory)


def _room() -> int:
    return budget.MACHINE_BYTES - resident_memory()


def _release_idle_memory() -> None:
    for memory in _idle:
        memory.release_all()
    return_heap()
