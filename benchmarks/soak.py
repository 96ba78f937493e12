"""Load, run, swap, stop and close on several threads for a long time, and look for leaks.

The threads share a few sessions that stay open throughout, and some short-lived ones. Every ten
seconds they pause, the short-lived sessions close, and the others return to one fixed state. Only
then is the process measured. The exit status is 1 if an answer was wrong, or if any sample exceeds
the first one after a minute by more than its target.
"""

import argparse
import asyncio
import gc
import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import product
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeVar
from unittest import mock

import numpy as np
import psutil
from numpy.random import Generator

import tenure
from benchmarks import report, subjects
from benchmarks.report import Figure
from benchmarks.subjects import Subject
from tenure import errors

T = TypeVar("T")

RESULTS = Path(__file__).with_name("soak.json")
MINUTES = 20
CALLERS = 4
SESSION_THREADS = 2
CACHE_MB = 150  # little more than MiniLM's entry, so that entries are evicted too

WRONG = "wrong answers"
_PASSING_SESSIONS = 3


class Sample(NamedTuple):
    """The resources that the process holds at one moment."""

    memory: int  # resident bytes, less the pages of files, which the system takes back at will
    mapped_files: int  # bytes of mapped files, resident or not
    threads: int
    descriptors: int
    linked_code: int  # bytes that are executable and belong to no file

    @classmethod
    def take(cls) -> "Sample":
        process = psutil.Process()
        memory, files, code = process.memory_info(), 0, 0
        for mapping in process.memory_maps(grouped=False):
            files += mapping.size * mapping.path.startswith("/")
            code += mapping.size * (mapping.path == "[anon]" and "x" in mapping.perms)
        threads, descriptors = process.num_threads(), process.num_fds()
        return cls(memory.rss - memory.shared, files, threads, descriptors, code)


class Opened:
    """An open session, and the actions that callers take on it. An action returns its outcome."""

    def __init__(self, subject: Subject, devices: int = 1) -> None:
        self.subject, self.is_closing = subject, False
        self.context = tenure.Context(devices)
        options = tenure.SessionOptions(intra_op_num_threads=SESSION_THREADS)
        self.session = tenure.InferenceSession(
            subject.model, options, context=self.context, split="pipeline"
        )

    def run(self, rng: Generator, **how: object) -> str:
        feeds = self.subject.feeds(rng)
        return self._judge(feeds, self.session.run(_any(self.subject.fetches, rng), feeds, **how))

    def run_against_a_deadline(self, rng: Generator) -> str:
        with suppress(errors.DeadlineExceeded):
            return self.run(rng, timeout=_moment(rng))
        return "deadlines"

    def run_and_terminate(self, rng: Generator) -> str:
        options = tenure.RunOptions()
        timer = threading.Timer(_moment(rng), setattr, (options, "terminate", True))
        timer.start()
        try:
            return self.run(rng, run_options=options)
        except errors.Cancelled:
            return "cancellations"
        finally:
            timer.join()

    def run_in_a_task(self, rng: Generator) -> str:
        feeds = self.subject.feeds(rng)
        with suppress(TimeoutError):
            task = asyncio.wait_for(self.session.arun(None, feeds), _moment(rng))
            return self._judge(feeds, asyncio.run(task))
        return "cancellations"

    def swap_weights(self, rng: Generator) -> str:
        self.session.update_weights(_any(self.subject.weights, rng))
        return "weight swaps"

    def swap_function(self, rng: Generator) -> str:
        if not self.subject.functions:
            return self.swap_weights(rng)
        self.session.functions.replace(_any(self.subject.functions, rng))
        return "function swaps"

    def close(self, rng: Generator) -> None:
        self.is_closing = True
        _any([self.session, self.context], rng).close(cancel=rng.random() < 0.5)

    def settle(self) -> None:
        """Return to a fixed state: the first version, with all its plans and all its threads."""
        self.session.update_weights(self.subject.weights[0])
        for function in self.subject.functions[::-1]:
            self.session.functions.replace(function)
        for fetches, feeds in product(self.subject.fetches, self.subject.examples):
            self.session.run(fetches, feeds)
        both, done = threading.Barrier(SESSION_THREADS), SimpleQueue()
        for _ in range(SESSION_THREADS):
            self.session.run_async(None, feeds, lambda *_: done.put(both.wait()), None)
        for _ in range(SESSION_THREADS):
            done.get()

    def _judge(self, feeds: subjects.Feeds, results: Sequence[np.ndarray]) -> str:
        return "right answers" if self.subject.admits(feeds, results[0]) else WRONG


_SHARES = {
    Opened.run: 0.67,
    Opened.run_against_a_deadline: 0.08,
    Opened.run_and_terminate: 0.08,
    Opened.run_in_a_task: 0.08,
    Opened.swap_weights: 0.06,
    Opened.swap_function: 0.03,
}
_SHARE_OF_LOADS = 0.03


class Soak:
    """The callers and sessions of a soak. Half of all loads are of newly generated models."""

    def __init__(self, real: Sequence[Subject], folder: Path) -> None:
        self._real, self._folder = real, folder
        self._rngs = np.random.default_rng(0).spawn(CALLERS)
        dense, convolution = (make(self._rngs[0], folder) for make in subjects.GENERATORS)
        self._lasting = [Opened(dense), Opened(dense, 2), Opened(convolution), *map(Opened, real)]
        self._passing: dict[int, Opened] = {}
        self._callers = ThreadPoolExecutor(CALLERS)
        self.tally: Counter[str] = Counter()

    def churn(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.tally += sum(self._callers.map(lambda r: self._call(r, end), self._rngs), Counter())

    def sample(self) -> Sample:
        while self._passing:
            self._passing.popitem()[1].close(self._rngs[0])
        for opened in self._lasting:
            opened.settle()
        for thread in threading.enumerate():
            if thread.name == "tenure-cache":  # it keeps a dropped session until it has written
                thread.join()
        gc.collect()  # when `asyncio.wait_for` times out, it leaves a cycle that holds its caller
        time.sleep(0.5)  # for threads that have been told to end
        return Sample.take()

    def close(self) -> None:
        self._callers.shutdown()
        for opened in (*self._passing.values(), *self._lasting):
            opened.context.close()

    def _call(self, rng: Generator, end: float) -> Counter[str]:
        tally: Counter[str] = Counter()
        while time.monotonic() < end:
            tally[self._load(rng) if rng.random() < _SHARE_OF_LOADS else self._use(rng)] += 1
        return tally

    def _use(self, rng: Generator) -> str:
        opened = _any([*self._lasting, *self._passing.copy().values()], rng)
        action: Callable[[Opened, Generator], str] = rng.choice([*_SHARES], p=[*_SHARES.values()])
        try:
            return action(opened, rng)
        except (errors.Closed, errors.Cancelled):
            if not opened.is_closing:
                raise
            return "calls that met a close"

    def _load(self, rng: Generator) -> str:
        """Open a short-lived session. The one it replaces is closed while in use, or dropped."""
        known = _any(self._lasting, rng).subject
        subject = _any(subjects.GENERATORS, rng)(rng, self._folder) if rng.random() < 0.5 else known
        opened = Opened(subject, 1 if subject in self._real else int(rng.integers(1, 3)))
        place = int(rng.integers(_PASSING_SESSIONS))
        old, self._passing[place] = self._passing.get(place), opened
        if old and rng.random() < 0.8:
            old.close(rng)
        return "loads"


def soak(seconds: float, warm_up: float, turn: float, *, minilm: bool) -> Iterator[Figure]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        settings = {"TENURE_CACHE_DIR": str(folder / "cache"), "TENURE_CACHE_MAX_MB": str(CACHE_MB)}
        stack.enter_context(mock.patch.dict(os.environ, settings))
        began, samples = time.monotonic(), []
        load = stack.enter_context(closing(Soak([subjects.minilm()] if minilm else [], folder)))
        while (elapsed := time.monotonic() - began) < seconds or len(samples) < 2:
            load.churn(turn)
            sample = load.sample()
            samples += [sample] * (elapsed + turn >= warm_up)
            print(f"{time.monotonic() - began:5.0f} s  {sample}", flush=True)
    grown = Sample(*(max(values) - values[0] for values in zip(*samples, strict=True)))
    yield from (Figure(*count) for count in sorted(load.tally.items()) if count[0] != WRONG)
    yield Figure(WRONG, load.tally[WRONG], 0)
    yield Figure("growth of memory, MB", grown.memory / 1e6, 20)
    yield Figure("growth of mapped files, MB", grown.mapped_files / 1e6, 20)
    yield Figure("growth of threads", grown.threads, 0)
    yield Figure("growth of descriptors", grown.descriptors, 0)
    yield Figure("growth of linked code, kB", grown.linked_code / 1e3, 0)


def _any(choices: Sequence[T], rng: Generator) -> T:
    return choices[rng.integers(len(choices))]


def _moment(rng: Generator) -> float:
    """A random delay in seconds, from before a small run begins to after a large one ends."""
    return 10 ** rng.uniform(-5, -1)


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=MINUTES, help="only the default is saved")
    parser.add_argument("--no-minilm", action="store_true", help="use generated models only")
    arguments = parser.parse_args()
    figures = [*soak(60 * arguments.minutes, 60, 10, minilm=not arguments.no_minilm)]
    print(*figures, sep="\n")
    if arguments.minutes == MINUTES and not arguments.no_minilm:
        report.write(RESULTS, {"soak": figures}, SESSION_THREADS)
    return any(figure.missed for figure in figures)


if __name__ == "__main__":
    sys.exit(main())
