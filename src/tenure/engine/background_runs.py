"""Runs that go on while their caller does something else."""

import operator
import os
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

T = TypeVar("T")


class Background:
    """A few Python threads, started when first needed. More runs than that wait their turn."""

    def __init__(self, owner: Owner, threads: int) -> None:
        self._owner = owner
        self._threads = threads
        self._by_process: dict[int, ThreadPoolExecutor] = {}  # a forked child has none of them
        owner.own(self, Background._stop)

    def submit(
        self,
        work: Callable[[], T],
        cancellation: Cancellation,
        through: Callable[[Callable[[], T]], Any] = operator.call,
    ) -> Future[T]:
        """A thread calls `through(work)`, and the owner stays open until that has returned.

        `work` is called in any case, so that it can let go of what it holds. If it never gets a
        thread, it is called alone and cancelled, and then returns at once.
        """
        lease, held = self._owner.lease(cancellation), ExitStack()

        def under_lease(task: Callable[[], T]) -> T:
            lease.thread = threading.get_ident()
            with held:
                return task()

        def wind_up() -> None:
            with suppress(Error):
                under_lease(work)

        held.enter_context(lease)
        lease.thread = None
        try:
            future = self._start(partial(under_lease, partial(through, work)))
        except (RuntimeError, MemoryError) as error:
            cancellation.cancel("no thread could be started")
            wind_up()
            raise ResourceExhausted(f"the run could not be started: {error}") from None
        future.add_done_callback(lambda ended: wind_up() if ended.cancelled() else None)
        return future

    async def wait_for(self, work: Callable[[], T], cancellation: Cancellation) -> T:
        """Cancelling the task cancels the work. This ends only once the work has."""
        with atomic_import():
            import asyncio

        future = self.submit(work, cancellation)
        outcome = asyncio.wrap_future(future)
        try:
            while not (await asyncio.wait([outcome], timeout=POLL_S))[0]:
                if not future.running() and not future.done():
                    cancellation.check()  # nobody else does while it waits its turn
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
        """An executor that fails to start a thread keeps the call queued, so that one is empty."""
        spare = ThreadPoolExecutor(self._threads, "tenure")
        deciding, accepted = threading.Lock(), list[Callable[[], T]]()

        def call() -> T:
            with deciding:
                task = accepted.pop()
            return task()

        with deciding:
            future = self._by_process.setdefault(os.getpid(), spare).submit(call)
            accepted.append(task)
        return future

    def _stop(self) -> None:
        if threads := self._by_process.get(os.getpid()):
            threads.shutdown(wait=False)  # they are idle, but this may be one of them
