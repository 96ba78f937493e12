"""Times whole runs of a session."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tenure.core.errors import InvalidArgument
from tenure.core.system.imports import atomic_import

Feeds = Mapping[str, Any]


class _Session(Protocol):
    def run(self, output_names: Sequence[str] | None, input_feed: Feeds, /) -> Any: ...


@dataclass(frozen=True)
class Timings:
    """The times of a benchmark's runs, in seconds."""

    seconds: tuple[float, ...]  # in the order of the runs

    @property
    def median(self) -> float:
        return self.percentile(50)

    @property
    def mean(self) -> float:
        return sum(self.seconds) / len(self.seconds)

    def percentile(self, rank: float) -> float:
        with atomic_import():  # NumPy imports `numpy.ma` here
            return float(np.percentile(self.seconds, rank))

    def __str__(self) -> str:
        median, tail = 1e3 * self.median, 1e3 * self.percentile(95)
        return f"median {median:.3f} ms, p95 {tail:.3f} ms, over {len(self.seconds)} runs"


def benchmark(
    session: _Session,
    feeds: Feeds | Sequence[Feeds],
    fetches: Sequence[str] | None = None,
    *,
    runs: int = 50,
    warm_up: int = 3,
) -> Timings:
    """Time `runs` runs, after `warm_up` untimed ones. A list of feeds is used in turn.

    A run returns only once its results are complete, so no device needs waiting for. Anything
    with onnxruntime's `run` can be timed.
    """
    turns = [feeds] if isinstance(feeds, Mapping) else feeds
    if runs < 1 or warm_up < 0 or not turns:
        raise InvalidArgument(
            "a benchmark needs feeds, one run or more, and a warm_up of 0 or more"
        )
    for _ in range(warm_up):
        session.run(fetches, turns[0])
    seconds = []
    for number in range(runs):
        turn = turns[number % len(turns)]
        begun = time.perf_counter()
        session.run(fetches, turn)
        seconds.append(time.perf_counter() - begun)
    return Timings(tuple(seconds))
