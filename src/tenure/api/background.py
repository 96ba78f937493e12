"""Runs that go on while their caller does something else."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import TypeVar

from tenure.core.cancellation import Cancellation
from tenure.core.errors import Error, ResourceExhausted
from tenure.core.ownership import Owner

T = TypeVar("T")

_POLL_S = 0.02


class Background:
    """A few Python threads, started when first needed. More runs than that wait their turn."""

    def __init__(self, owner: Owner, threads: int) -> None:
        self._owner = owner
        self._threads = threads
        self._by_process: dict[int, ThreadPoolExecutor] = {}  # a forked child has none of them
        owner.own(self, Background._stop)

    def submit(self, work: Callable[[], T], cancellation: Cancellation) -> Future[T]:
        """The owner stays open from now until `work` returns, which it does at once if stopped."""
        lease, held = self._owner.lease(cancellation), ExitStack()

        def under_lease() -> T:
            lease.thread = threading.get_ident()
            with held:
                return work()

        def wind_up_if_skipped(future: Future[T]) -> None:
            if future.cancelled():
                with suppress(Error):
                    under_lease()

        held.enter_context(lease)
        lease.thread = None
        spare = ThreadPoolExecutor(self._threads, "tenure")
        try:
            future = self._by_process.setdefault(os.getpid(), spare).submit(under_lease)
        except RuntimeError as error:
            cancellation.cancel("no thread could be started")  # in case one comes to it later
            held.close()
            raise ResourceExhausted(f"the run could not be started: {error}") from None
        future.add_done_callback(wind_up_if_skipped)
        return future

    async def wait_for(self, work: Callable[[], T], cancellation: Cancellation) -> T:
        """Cancelling the task cancels the work. This ends only once the work has."""
        import asyncio

        future = self.submit(work, cancellation)
        outcome = asyncio.wrap_future(future)
        try:
            while not (await asyncio.wait([outcome], timeout=_POLL_S))[0]:
                if not future.running() and not future.done():
                    cancellation.check()  # nobody else does while it waits its turn
        except (asyncio.CancelledError, Error):
            cancellation.cancel("its task was cancelled")
            future.cancel()
            await asyncio.shield(asyncio.gather(outcome, return_exceptions=True))
            raise
        return outcome.result()

    def _stop(self) -> None:
        if threads := self._by_process.get(os.getpid()):
            threads.shutdown(wait=False)  # they are idle, but this may be one of them
