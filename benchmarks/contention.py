"""Benchmarks of sessions that share the machine, and of inputs that grow."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import psutil

import tenure
from benchmarks import models, probes
from benchmarks.report import Figure
from benchmarks.workloads import THREADS
from tenure.cli.engines import ENGINES
from tenure.cli.models import open_session


def throughput(*, quick: bool) -> Iterator[Figure]:
    turns, seconds = (1, 0.1) if quick else (3, 2.0)
    for name, probe in (("two callers", _two_callers), ("three sessions", _three_sessions)):
        rates: dict[str, list[float]] = {"tenure": [], "onnxruntime": []}
        for engine in [*rates] * turns:
            rates[engine].append(probes.in_fresh_process(probe, engine, seconds))
        ours, theirs = map(statistics.median, rates.values())
        yield Figure(f"{name}: tenure, rounds a second", ours)
        yield Figure(f"{name}: onnxruntime's rate over ours", theirs / ours, 1)


def busy_core(*, quick: bool) -> Iterator[Figure]:
    for length in (16, 128):
        ratio = probes.in_fresh_process(_beside_a_busy_core, length, 1 if quick else 10)
        yield Figure(f"MiniLM 1×{length}: two threads' time over one's", ratio, 1.2)


def growth(*, quick: bool) -> Iterator[Figure]:
    base, long, wide = probes.in_fresh_process(_time_per_product, 1 if quick else 5)
    yield Figure("time over arithmetic, 512 tokens against 128", long / base, 1)
    yield Figure("time over arithmetic, batch 64 against 1", wide / base, 1)
    short, long = (probes.in_fresh_process(_attention_bytes, n) for n in (2048, 8192))
    yield Figure("attention's memory, 8,192 tokens over 2,048", long / short, 4.2)


def _rate(work: Callable[[], object], seconds: float) -> float:
    work()
    began, count = time.perf_counter(), 0
    while (spent := time.perf_counter() - began) < seconds:
        work()
        count += 1
    return count / spent


def _two_callers(name: str, seconds: float) -> float:
    engine, feeds = ENGINES[name](models.minilm(), THREADS), models.tokens(1, 64)
    with ThreadPoolExecutor(2) as callers:
        return sum(callers.map(_rate, [lambda: engine.run(None, feeds)] * 2, [seconds] * 2))


def _three_sessions(name: str, seconds: float) -> float:
    paths = models.minilm(), models.mobilenet(), models.magika()
    feeds = models.tokens(1, 64), models.images(1), models.file_bytes(1)
    turns = [(ENGINES[name](path, THREADS), x) for path, x in zip(paths, feeds, strict=True)]
    return _rate(lambda: [engine.run(None, x) for engine, x in turns], seconds)


def _beside_a_busy_core(length: int, turns: int) -> float:
    sessions = [open_session(models.minilm(), threads) for threads in (1, THREADS)]
    feeds, totals = models.tokens(1, length), [0.0, 0.0]
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            os.sched_setaffinity(spinner.pid, {max(os.sched_getaffinity(0))})
            for number, session in [*enumerate(sessions)] * turns:
                totals[number] += tenure.benchmark(session, feeds, runs=10).mean
        finally:
            spinner.kill()
    return totals[1] / totals[0]


def _time_per_product(turns: int) -> Sequence[float]:
    shapes = (1, 128), (1, 512), (64, 128)
    feeds = [{name: x + (x == 0) for name, x in models.tokens(*shape).items()} for shape in shapes]
    seconds: list[list[float]] = [[] for _ in shapes]
    with open_session(models.minilm(), THREADS) as session:
        flops = [sum(step.flops for step in tenure.time_steps(session, x, runs=1)) for x in feeds]
        for _ in range(turns):
            for x, runs, times in zip(feeds, (20, 5, 1), seconds, strict=True):
                times.append(tenure.benchmark(session, x, runs=runs, warm_up=1).median)
    return [statistics.median(times) / count for times, count in zip(seconds, flops, strict=True)]


def _attention_bytes(length: int) -> int:
    """The bytes that a run of attention leaves resident, its arena and its result included."""
    text = """(float[1, 12, S, 64] q) => (y) {
        k = Transpose<perm = [0, 1, 3, 2]>(q)  s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, q)
    }"""
    with tenure.InferenceSession(probes.tiny_model(text)) as session:
        session.run(None, {"q": models.noise(1, 12, 64, 64)})
        feeds = {"q": models.noise(1, 12, length, 64)}
        before = psutil.Process().memory_info().rss
        _result = session.run(None, feeds)
        return psutil.Process().memory_info().rss - before
