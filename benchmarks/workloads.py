"""Whole models, timed beside onnxruntime and OpenVINO."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import tenure
from benchmarks import models, probes, quantised
from benchmarks.report import Figure
from tenure.cli import compare, terminal
from tenure.cli.arrays import Feeds
from tenure.cli.engine_process import EngineProcess
from tenure.cli.failure import CommandError

THREADS = 2
QUICK_RUNS = 3
OVER_THE_FASTER = "time over the faster peer's"


def time_engines(
    model: Path, warm_up: Feeds, runs: Sequence[Feeds], threads: int, *, openvino: bool = False
) -> list[compare.Result]:
    """Time Tenure, onnxruntime and, if it is asked for and can run the model, OpenVINO."""
    with terminal.progress("starting") as show, ExitStack() as stack:

        def start(*engines: str) -> list[EngineProcess]:
            return stack.enter_context(compare.start(engines, model, threads, show))

        workers = start("tenure", "onnxruntime")
        if openvino:
            with suppress(CommandError):
                third = start("openvino")
                # A model that loads may yet fail to run.
                compare.time_engines(third, warm_up, [], show)
                workers += third
        return compare.time_engines(workers, warm_up, runs, show)


def loudness_gap(ours: list[np.ndarray], theirs: list[np.ndarray]) -> float:
    """The relative difference in loudness, for a waveform that any rounding changes wholly."""
    if ours[0].shape != theirs[0].shape:
        return math.inf
    return abs(float(ours[0].std() / theirs[0].std()) - 1)


@dataclass(frozen=True)
class Workload:
    """A model, the feeds to time it on, and its targets."""

    title: str
    model: Callable[[], Path]
    feeds: Callable[[], Sequence[Feeds]]  # the first is for warming up, and each other is timed
    tolerance: float = 1e-4
    compare: Callable[[list, list], float] = tenure.difference
    slowest: float = 1.0  # the target for time over the faster peer's
    fallbacks: int | None = 0  # the most steps that may fall back to NumPy

    def measure(self, *, quick: bool) -> Iterator[Figure]:
        path, (warm_up, *runs) = self.model(), self.feeds()
        for threads in range(THREADS, 0, -1):
            timed = runs[:QUICK_RUNS] if quick else runs
            ours, *peers = results = time_engines(path, warm_up, timed, threads, openvino=True)
            label = f"{threads} thread{'s' * (threads > 1)}"
            for result in results:
                yield Figure(f"{label}: {result.engine}, ms", result.milliseconds())
            ratios = [ours.milliseconds() / peer.milliseconds() for peer in peers]
            yield Figure(f"{label}: {OVER_THE_FASTER}", max(ratios), self.slowest)
        for result in results:
            yield Figure(f"load: {result.engine}, s", result.load_seconds)
        yield Figure(
            "output difference", self.compare(ours.outputs, peers[0].outputs), self.tolerance
        )

        conduct = probes.in_fresh_process(probes.conduct, path, warm_up, THREADS)
        yield Figure("steps that fall back", conduct.fallbacks, self.fallbacks)
        yield Figure("runs with other bits, on 1 or 2 threads", conduct.variants, 0)
        yield Figure("CPU time in the 50 ms after a run, ms", conduct.idle_seconds * 1e3, 1)
        yield Figure("memory kept after close, MB", conduct.retained_bytes / 1e6, 20)


def overall(results: Mapping[str, Sequence[Figure]]) -> Figure:
    figures = (figure for name in WORKLOADS for figure in results[name])
    ratios = [figure.value for figure in figures if figure.name.endswith(OVER_THE_FASTER)]
    return Figure("geometric mean over the faster peer", math.exp(np.log(ratios).mean()), 0.85)


def _repeated(runs: int, feeds: Callable[..., Feeds], *sizes: int) -> Callable[[], list[Feeds]]:
    return lambda: [feeds(*sizes)] * (1 + runs)


def _each_length(feeds: Callable[[int], Feeds], low: int, high: int) -> Callable[[], list[Feeds]]:
    return lambda: [*map(feeds, models.lengths(low, high))]


def _quantised(
    title: str,
    model: Callable[[], Path],
    original: Callable[[], Path],
    feeds: Callable[[], list[Feeds]],
) -> Workload:
    def compare(ours: list, theirs: list) -> float:
        return quantised.loss_ratio(original, feeds()[0], ours, theirs)

    return Workload(title, model, feeds, 1.1, compare)


_PROMPTS = _each_length(lambda n: models.continuation(n, 0), 40, 100)
_NEXT_TOKENS = _each_length(lambda n: models.continuation(1, n), 100, 160)
WORKLOADS = {
    "minilm-1x16": Workload("MiniLM, 1×16", models.minilm, _repeated(200, models.tokens, 1, 16)),
    "minilm-1x128": Workload("MiniLM, 1×128", models.minilm, _repeated(100, models.tokens, 1, 128)),
    "minilm-16x128": Workload(
        "MiniLM, 16×128", models.minilm, _repeated(20, models.tokens, 16, 128)
    ),
    "resnet-50": Workload("ResNet-50", models.resnet50, _repeated(60, models.images, 1)),
    "dinov2-small": Workload("DINOv2-small", models.dinov2, _repeated(40, models.images, 1)),
    "mobilenet-v2": Workload("MobileNetV2", models.mobilenet, _repeated(200, models.images, 1)),
    "whisper-encoder": Workload(
        "Whisper-tiny encoder", models.whisper_encoder, _repeated(20, models.spectrogram)
    ),
    "distilgpt2-prompt": Workload("DistilGPT-2, prompt", models.distilgpt2, _PROMPTS),
    "distilgpt2-token": Workload("DistilGPT-2, one token", models.distilgpt2, _NEXT_TOKENS),
    "minilm-int8": _quantised(
        "MiniLM, int8", quantised.minilm, models.minilm, _repeated(100, models.tokens, 1, 128)
    ),
    "resnet-50-int8": _quantised(
        "ResNet-50, int8", quantised.resnet50, models.resnet50, _repeated(100, models.images, 1)
    ),
    "distilgpt2-4-bit-prompt": _quantised(
        "DistilGPT-2, 4-bit, prompt", quantised.distilgpt2, models.distilgpt2, _PROMPTS
    ),
    "distilgpt2-4-bit-token": _quantised(
        "DistilGPT-2, 4-bit, one token", quantised.distilgpt2, models.distilgpt2, _NEXT_TOKENS
    ),
    # onnxruntime differs from itself by 2.5e-4 here, between its levels of optimisation.
    "piper": Workload(
        "Piper", models.piper, _each_length(models.piper_phonemes, 70, 100), 1e-3, fallbacks=None
    ),
    "kokoro": Workload(
        "Kokoro",
        models.kokoro,
        _each_length(models.kokoro_phonemes, 16, 26),
        0.1,
        loudness_gap,
        fallbacks=None,
    ),
    "silero-vad": Workload(
        "silero-vad", models.silero_vad, _repeated(300, models.speech_frame), slowest=1.2
    ),
    "magika": Workload("magika", models.magika, _repeated(200, models.file_bytes, 1)),
    "forest-1": Workload(
        "Forest, one row", models.forest, lambda: models.single_rows(301), slowest=1.2, fallbacks=1
    ),
    "forest-1000": Workload(
        "Forest, 1,000 rows",
        models.forest,
        _repeated(100, models.rows, 1000),
        slowest=1.2,
        fallbacks=1,
    ),
}
