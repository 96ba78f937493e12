"""The threads behind `arun` and `run_async`."""

import operator
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, TypeVar

from tenure.core.cancellation import POLL_S, Cancellation
from tenure.core.errors import Error, ResourceExhausted
from tenure.core.ownership import Owner
from tenure.core.system.imports import atomic_import
from tenure.core.system.process import process_id

T = TypeVar("T")


class BackgroundRuns:
    """A session's pool of Python threads, started on first use. Further runs wait in a queue."""

    def __init__(self, owner: Owner, threads: int) -> None:
        self._owner = owner
        self._threads = threads
        self._by_process: dict[int, ThreadPoolExecutor] = {}  # a forked child has none of them
        owner.own(self, BackgroundRuns._stop)

    def submit(
        self,
        work: Callable[[], T],
        cancellation: Cancellation,
        through: Callable[[Callable[[], T]], Any] = operator.call,
    ) -> Future[T]:
        """Call `through(work)` on a thread, and hold the owner open until that has returned.

        `work` is called in any case, so that it can let go of what it holds. If it never gets a
        thread, it is called alone and cancelled, and then returns at once.
        """
        lease, held = self._owner.lease(cancellation), ExitStack()

        def under_lease(task: Callable[[], T]) -> T:
            lease.thread = threading.get_ident()
            with held:
                return task()

        def clean_up() -> None:
            with suppress(Error):
                under_lease(work)

        held.enter_context(lease)
        lease.thread = None
        try:
            future = self._start(partial(under_lease, partial(through, work)))
        except (RuntimeError, MemoryError) as error:
            cancellation.cancel("no thread could be started")
            clean_up()
            raise ResourceExhausted(f"the run could not be started: {error}") from None
        future.add_done_callback(lambda ended: clean_up() if ended.cancelled() else None)
        return future

    async def wait_for(self, work: Callable[[], T], cancellation: Cancellation) -> T:
        """Await `work` on a thread. Cancelling the task cancels the work, and waits for its end."""
        with atomic_import():
            import asyncio

        future = self.submit(work, cancellation)
        outcome = asyncio.wrap_future(future)
        try:
            while not (await asyncio.wait([outcome], timeout=POLL_S))[0]:
                if not future.running() and not future.done():
                    cancellation.check()  # nothing else checks it while the work is queued
        except (asyncio.CancelledError, Error):
            cancellation.cancel("its task was cancelled")
            future.cancel()
            await asyncio.shield(asyncio.gather(outcome, return_exceptions=True))
            raise
        else:
            return outcome.result()
        finally:
            del future, outcome  # or their error and this frame would keep each other alive

    def _start(self, task: Callable[[], T]) -> Future[T]:
        """Submit a task. If no thread starts, the executor keeps the call, but not the task."""
        spare = ThreadPoolExecutor(self._threads, "tenure")
        deciding, accepted = threading.Lock(), list[Callable[[], T]]()

        def call() -> T:
            with deciding:
                task = accepted.pop()
            return task()

        with deciding:
            future = self._by_process.setdefault(process_id(), spare).submit(call)
            accepted.append(task)
        return future

    def _stop(self) -> None:
        if threads := self._by_process.get(process_id()):
            threads.shutdown(wait=False)  # they are idle, but this may be one of them
