"""Runs that go on while their caller does something else."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from tenure.core.cancellation import Cancellation
from tenure.core.errors import ResourceExhausted
from tenure.core.ownership import Owner

T = TypeVar("T")


class Background:
    """A few Python threads, started when first needed. More runs than that wait their turn."""

    def __init__(self, owner: Owner, threads: int) -> None:
        self._owner = owner
        self._threads = threads
        self._by_process: dict[int, ThreadPoolExecutor] = {}  # a forked child has none of them
        owner.own(self, Background._stop)

    def submit(self, work: Callable[[], T], cancellation: Cancellation) -> Future[T]:
        """The owner stays open from now until `work` returns. Do not cancel the future."""
        lease = self._owner.lease(cancellation)

        def under_lease() -> T:
            lease.thread = threading.get_ident()
            with held:
                return work()

        with ExitStack() as unless_submitted:
            held = unless_submitted.enter_context(ExitStack())
            held.enter_context(lease)
            lease.thread = None
            threads = self._by_process.setdefault(
                os.getpid(), ThreadPoolExecutor(self._threads, "tenure")
            )
            try:
                future = threads.submit(under_lease)
            except RuntimeError as error:
                cancellation.cancel("no thread could be started")  # in case one comes to it later
                raise ResourceExhausted(f"the run could not be started: {error}") from None
            unless_submitted.pop_all()
        return future

    def _stop(self) -> None:
        if threads := self._by_process.get(os.getpid()):
            threads.shutdown(wait=False)  # they are idle, but this may be one of them
