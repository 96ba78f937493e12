"""What is measured, and the target for each figure."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks import models, probes
from benchmarks.report import Figure
from tenure.cli import contest, terminal
from tenure.cli.arrays import Feeds

THREADS = 2
QUICK_RUNS = 3


def steady(model: Callable[[], Path], feeds: Feeds, runs: int, *, quick: bool) -> Iterator[Figure]:
    """One model, run again and again on one input."""
    path = model()
    ours, theirs = _race(path, feeds, [feeds] * (QUICK_RUNS if quick else runs))
    for result in (ours, theirs):
        yield Figure(f"{result.engine}: load, s", result.load_seconds)
        yield Figure(f"{result.engine}: median run, ms", result.milliseconds())
    yield Figure("time over onnxruntime's", ours.milliseconds() / theirs.milliseconds(), 1.15)
    yield Figure("output difference", contest.difference(ours.outputs, theirs.outputs), 1e-4)

    conduct = probes.in_fresh_process(probes.conduct, path, feeds, THREADS)
    yield Figure("steps that fall back", conduct.fallbacks, 0)
    yield Figure("runs with other bits, on 1 or 2 threads", conduct.variants, 0)
    yield Figure("CPU time in the 50 ms after a run, ms", conduct.idle_seconds * 1e3, 1)
    yield Figure("memory kept after close, MB", conduct.retained_bytes / 1e6, 20)


def new_shapes(count: int, *, quick: bool) -> Iterator[Figure]:
    """MiniLM on shapes that it has not seen, each followed at once by a repeat of itself."""
    path = models.minilm()
    runs = [
        models.tokens(*shape) for shape in models.distinct_shapes(QUICK_RUNS if quick else count)
    ]
    twice = [feeds for feeds in runs for _ in range(2)]
    ours, theirs = _race(path, models.tokens(1, 128), twice)
    first, second, peer = sum(ours.seconds[::2]), sum(ours.seconds[1::2]), sum(theirs.seconds[::2])
    yield Figure("tenure: mean run, ms", first / len(runs) * 1e3)
    yield Figure("onnxruntime: mean run, ms", peer / len(runs) * 1e3)
    yield Figure("time over onnxruntime's", first / peer, 1.2)
    yield Figure("time over that of a second run", first / second, 1.2)
    records = probes.in_fresh_process(probes.planning_records, path, runs, THREADS)
    yield Figure("planning records after the load", records, 0)


def _race(model: Path, warm_up: Feeds, runs: Sequence[Feeds]) -> list[contest.Result]:
    with (
        terminal.progress("starting") as show,
        contest.start(["tenure", "onnxruntime"], model, THREADS, show) as workers,
    ):
        return contest.race(workers, warm_up, runs, show)


CASES: dict[str, Callable[..., Iterator[Figure]]] = {
    "minilm-1x16": partial(steady, models.minilm, models.tokens(1, 16), runs=300),
    "minilm-1x128": partial(steady, models.minilm, models.tokens(1, 128), runs=200),
    "minilm-16x128": partial(steady, models.minilm, models.tokens(16, 128), runs=40),
    "minilm-new-shapes": partial(new_shapes, count=120),
    "resnet-50": partial(steady, models.resnet50, models.images(1), runs=100),
    "dinov2-small": partial(steady, models.dinov2, models.images(1), runs=60),
}
