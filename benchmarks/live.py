"""Probes of change under load, stopping, forking and eager calls, each for a fresh process."""

import asyncio
import multiprocessing.connection
import os
import signal
import threading
import time
import timeit
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import psutil

import tenure
from benchmarks.probes import tiny_model
from tenure.cli.arrays import Feeds
from tenure.cli.models import open_session

SWAP_EVERY_S = 0.1
_TURN_S = 2.0


class Swaps(NamedTuple):
    """The measurements of weight updates under load."""

    load_seconds: float  # with imports and kernels already warm, so the hardest to beat
    swap_seconds: float
    quiet_p99: float
    swapping_p99: float
    swaps: int
    bad_runs: int  # runs that failed, or gave the answer of neither version
    grown_bytes: int


def swaps(model: Path, feeds: Feeds, threads: int, count: int) -> Swaps:
    """Time one busy caller, in turns with and without updates of the largest weight matrix."""
    open_session(model, threads).close()
    begun = time.perf_counter()
    with open_session(model, threads) as session:
        load_seconds = time.perf_counter() - begun
        products = (w for w in session.weights.values() if "MatMul" in w.name)
        name = max(products, key=lambda weight: np.prod(weight.shape)).name
        (original,) = session.run([name], feeds)
        versions, answers, swap_seconds = [original, original * np.float32(1.5)], [], []
        for number in range(20):
            begun = time.perf_counter()
            session.update_weights({name: versions[number % 2]})
            swap_seconds.append(time.perf_counter() - begun)
            answers.append(session.run(None, feeds)[0].tobytes())
        assert len(set(answers)) == 2

        latencies: dict[bool, list[float]] = {False: [], True: []}
        done, bad_runs, before = 0, 0, None

        def swap(stop: threading.Event) -> None:
            nonlocal done
            while not stop.wait(SWAP_EVERY_S):
                session.update_weights({name: versions[done % 2]})
                done += 1

        while done < count:
            for swapping in (False, True):
                stop = threading.Event()
                swapper = threading.Thread(
                    target=swap if swapping else threading.Event.wait, args=[stop]
                )
                swapper.start()
                end = time.perf_counter() + _TURN_S
                while (begun := time.perf_counter()) < end:
                    try:
                        (result,) = session.run(None, feeds)
                        latencies[swapping].append(time.perf_counter() - begun)
                        bad_runs += result.tobytes() not in answers[:2]
                    except tenure.errors.Error:
                        bad_runs += 1
                stop.set()
                swapper.join()
                before = before or psutil.Process().memory_info().rss
        grown = psutil.Process().memory_info().rss - before
    quiet, busy = (float(np.percentile(latencies[key], 99)) for key in (False, True))
    return Swaps(load_seconds, float(np.median(swap_seconds)), quiet, busy, done, bad_runs, grown)


class Forks(NamedTuple):
    """The memory and speed of forked workers."""

    private_bytes: int  # the most of any worker, while all four are alive
    slowdown: float  # a child's median run over the parent's


def forks(model: Path, feeds: Feeds, threads: int) -> Forks:
    fork = multiprocessing.get_context("fork")
    with open_session(model, threads) as session:
        session.run(None, feeds)

        def work(pipe: multiprocessing.connection.Connection) -> None:
            while pipe.recv():
                pipe.send(tenure.benchmark(session, feeds, runs=10).median)

        pipes = [fork.Pipe() for _ in range(4)]
        workers = [fork.Process(target=work, args=[theirs], daemon=True) for _, theirs in pipes]
        for worker in workers:
            worker.start()
        ratios = []
        for ours, _ in pipes * 3:
            ours.send(True)
            ratios.append(ours.recv() / tenure.benchmark(session, feeds, runs=10).median)
        private = max(psutil.Process(worker.pid).memory_full_info().uss for worker in workers)
        for (ours, _), worker in zip(pipes, workers, strict=True):
            ours.send(False)
            worker.join()
    return Forks(private, float(np.median(ratios)))


def stops(repeats: int) -> dict[str, float]:
    """The longest delay of each way to stop a run, which is one convolution of several seconds."""
    model = tiny_model("(float[1, 256, H, W] x) => (y) { y = Conv(x, w) }")
    weights = np.ones((256, 256, 7, 7), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    feeds = {"x": np.ones((1, 256, 400, 400), np.float32)}

    def terminate(after: float) -> None:
        options = tenure.RunOptions()
        threading.Timer(after, setattr, (options, "terminate", True)).start()
        session.run(None, feeds, options)

    def ctrl_c(after: float) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        threading.Timer(after, os.kill, (os.getpid(), signal.SIGINT)).start()
        session.run(None, feeds)

    def delay(run: Callable[[float], object], after: float) -> float:
        begun = time.perf_counter()
        with suppress(TimeoutError, tenure.errors.Cancelled, KeyboardInterrupt):
            run(after)
            raise AssertionError("the run ended by itself, so nothing was measured")
        return time.perf_counter() - begun - after

    ways = {
        "timeout": lambda after: session.run(None, feeds, timeout=after),
        "terminate": terminate,
        "Ctrl-C": ctrl_c,
        "a cancelled task": lambda after: asyncio.run(
            asyncio.wait_for(session.arun(None, feeds), after)
        ),
    }
    with tenure.InferenceSession(model) as session:
        moments = np.random.default_rng(0).uniform(0.3, 0.5, repeats)
        return {
            name: max(delay(way, float(after)) for after in moments) for name, way in ways.items()
        }


def small_calls(turns: int) -> dict[str, float]:
    """Median seconds to add two 4×16 matrices. No engine wakes a thread for so little."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    text = "(float[N, 16] a, float[N, 16] b) => (float[N, 16] y) { y = Add(a, b) }"
    model = tiny_model(text).SerializeToString()
    array = np.ones((4, 16), np.float32)
    feeds, peer = {"a": array, "b": array}, onnxruntime.InferenceSession(model)
    with tenure.Context() as context, tenure.InferenceSession(model) as session:
        x = context.tensor(array)
        calls = {
            "onnxruntime": lambda: peer.run(None, feeds),
            "session": lambda: session.run(None, feeds),
            "eager": lambda: context.ops.Add(x, x),
            "eager with a number": lambda: x + 2,
        }
        seconds: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(turns):
            for name, call in calls.items():
                seconds[name].append(timeit.timeit(call, number=1000) / 1000)
    return {name: float(np.median(times)) for name, times in seconds.items()}
