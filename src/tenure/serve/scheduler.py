"""A session's queue: it bounds the wait, joins requests into batches, and stops unwanted runs."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from queue import SimpleQueue

from tenure import InferenceSession, RunOptions, errors
from tenure.serve import batching
from tenure.serve.http_errors import HttpError
from tenure.serve.tensors import Array


class InferenceJob:
    """The feeds and fetches of one request, and the future of its outcome."""

    def __init__(self, fetches: tuple[str, ...], feeds: dict[str, Array]) -> None:
        self.fetches, self.feeds = fetches, feeds
        self.outcome: asyncio.Future[list[Array] | HttpError] = asyncio.Future()
        self.run: _Run | None = None
        self.fit = batching.ALONE

    def settle(self, outcome: list[Array] | HttpError) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class _Run:
    def __init__(self, wanted_by: int) -> None:
        self.wanted_by = wanted_by
        self.options = RunOptions()


class Scheduler:
    """Runs a session's requests on threads, which go on without waiting for the event loop.

    No request is delayed to fill a batch: a batch is made of those that were waiting anyway. One
    thread starts at once, so a later shortage of threads only makes requests wait longer.
    """

    def __init__(
        self,
        session: InferenceSession,
        *,
        concurrency: int,
        max_queue: int,
        max_batch: int,
        on_run: Callable[[int], None],  # is given the number of requests in each run
    ) -> None:
        self._session, self._on_run = session, on_run
        self._max_queue, self._max_batch = max_queue, max_batch
        self._axes = session.batch_axes if max_batch > 1 else None
        self._concurrency = concurrency
        self._threads: list[threading.Thread] = []
        self._idle = 0
        self._for_idle_threads: SimpleQueue[list[InferenceJob]] = SimpleQueue()
        self._waiting: dict[InferenceJob, None] = {}  # in order of arrival
        self._lock = threading.Lock()
        self._add_thread()

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def is_idle(self) -> bool:
        return self._idle == len(self._threads)

    def check_room(self) -> None:
        if self.waiting >= self._max_queue:
            raise HttpError(
                f"the model's queue is full, with {self._max_queue} requests waiting",
                HTTPStatus.TOO_MANY_REQUESTS,
            )

    def submit(self, job: InferenceJob) -> None:
        self.check_room()
        if self._axes:
            job.fit = batching.fit_of(self._axes, job.fetches, job.feeds)
        with self._lock:
            if not self._idle and len(self._threads) < self._concurrency:
                with suppress(errors.ResourceExhausted):
                    self._add_thread()
            if self._idle:
                self._idle -= 1
                self._for_idle_threads.put([job])
            else:
                self._waiting[job] = None

    def withdraw(self, job: InferenceJob) -> None:
        """Cancel a job unless it is done. A run stops once all its jobs are cancelled."""
        with self._lock:
            if job.outcome.cancel():
                self._waiting.pop(job, None)
                if run := job.run:
                    run.wanted_by -= 1
                    run.options.terminate = not run.wanted_by

    def close(self) -> None:
        """Wait for every job so far, and then free the session."""
        for _ in self._threads:
            self._for_idle_threads.put([])
        for thread in self._threads:
            thread.join()
        self._session.close()

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._work, name="tenure-serve", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            raise errors.ResourceExhausted(f"there is no thread to run it on: {error}") from None
        self._threads.append(thread)
        self._idle += 1

    def _work(self) -> None:
        while batch := self._for_idle_threads.get():
            while batch:
                self._serve(batch)
                batch = self._next_batch()

    def _next_batch(self) -> list[InferenceJob]:
        """Take the oldest job, and as many of its kind as fit."""
        with self._lock:
            jobs = iter(self._waiting)
            if (first := next(jobs, None)) is None:
                self._idle += 1
                return []
            batch, room = [first], self._max_batch - first.fit.rows
            for job in jobs if first.fit.rows and room > 0 else ():
                if 0 < job.fit.rows <= room and job.fit.kind == first.fit.kind:
                    batch.append(job)
                    room -= job.fit.rows
            for job in batch:
                del self._waiting[job]
            return batch

    def _serve(self, batch: Sequence[InferenceJob]) -> None:
        with self._lock:
            if not (batch := [job for job in batch if not job.outcome.cancelled()]):
                return
            run = _Run(len(batch))
            for job in batch:
                job.run = run
        self._on_run(len(batch))
        outcomes: Sequence[list[Array] | HttpError] = ()
        try:
            outcomes = self._compute(batch, run.options)
        except Exception as error:
            if len(batch) == 1:
                outcomes = [HttpError.of(error)]
        if outcomes:
            batch[0].outcome.get_loop().call_soon_threadsafe(_settle, batch, outcomes)
        else:  # only running them apart shows whose fault it was
            for job in batch:
                self._serve([job])

    def _compute(self, batch: Sequence[InferenceJob], options: RunOptions) -> list[list[Array]]:
        first = batch[0]
        if self._axes is None or len(batch) == 1:
            return [self._session.run(first.fetches, first.feeds, options)]
        feeds = batching.join(self._axes, [job.feeds for job in batch])
        results = self._session.run(first.fetches, feeds, options)
        named = dict(zip(first.fetches, results, strict=True))
        return batching.part(self._axes, named, [job.fit.rows for job in batch])


def _settle(batch: Sequence[InferenceJob], outcomes: Sequence[list[Array] | HttpError]) -> None:
    for job, outcome in zip(batch, outcomes, strict=True):
        job.settle(outcome)
