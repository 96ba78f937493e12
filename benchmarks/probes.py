"""Measurements of Tenure alone. Each is meant for a process in which nothing else has run."""

import logging
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import NamedTuple, TypeVar
from unittest import mock

import numpy as np
import onnx.parser
import psutil

import tenure
from tenure.cli.arrays import Feeds
from tenure.cli.models import open_session

T = TypeVar("T")

IDLE_SECONDS = 0.05
_REPEATS = 5


class Conduct(NamedTuple):
    """What a session does apart from being fast: fallbacks, determinism, idle CPU and memory."""

    fallbacks: int  # steps that are not generated code
    variants: int  # runs whose bits differ from those of the first
    idle_seconds: float  # the most CPU time used just after a run
    retained_bytes: int  # resident after `close`, less resident before the load


def in_fresh_process(probe: Callable[..., T], *arguments: object) -> T:
    with (
        mock.patch.dict(os.environ, OPENBLAS_NUM_THREADS="1"),  # NumPy's threads spin, too
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        return process.submit(probe, *arguments).result()


def tiny_model(graph: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')


def conduct(model: Path, feeds: Feeds, threads: int) -> Conduct:
    """Load, run and close a session, and measure its `Conduct`."""
    with tenure.InferenceSession(tiny_model("(float[1] x) => (y) {y = Relu(x)}")) as session:
        session.run(None, {"x": np.zeros(1, np.float32)})  # pays for the one-time imports
    before = psutil.Process().memory_info()
    digests, idle = [], []
    with open_session(model, threads) as session:
        fallbacks = sum(step.provider != "CPUExecutionProvider" for step in session.plan)
        for _ in range(_REPEATS):
            outputs = session.run(None, feeds)
            idle.append(_idle_cpu_seconds())
            digests.append(_digest(outputs))
    del outputs
    after = psutil.Process().memory_info()
    # A load pages out library code, which must not hide what it keeps elsewhere.
    retained = after.rss - before.rss + max(before.shared - after.shared, 0)
    for fewer in range(1, threads):
        with open_session(model, fewer) as session:
            digests.append(_digest(session.run(None, feeds)))
    return Conduct(fallbacks, len(digests) - digests.count(digests[0]), max(idle), retained)


def planning_records(model: Path, runs: Sequence[Feeds], threads: int) -> int:
    """How often Tenure reports that it plans or compiles, once the model is loaded."""
    log, handler = logging.getLogger("tenure"), BufferingHandler(capacity=2**31)
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    with open_session(model, threads) as session:
        assert handler.buffer, "the load logged nothing, so silence would prove nothing"
        handler.flush()
        for feeds in runs:
            session.run(None, feeds)
        return len(handler.buffer)


def _idle_cpu_seconds() -> float:
    used = time.process_time()
    time.sleep(IDLE_SECONDS)
    return time.process_time() - used


def _digest(outputs: Sequence[np.ndarray]) -> int:
    return hash(tuple(x.tobytes() if isinstance(x, np.ndarray) else repr(x) for x in outputs))
