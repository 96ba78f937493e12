"""`tenure serve` under 16 clients that send MiniLM 1×16, beside a plain server and in reloads."""

import http.client
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import models
from benchmarks.load import Answer, request

CLIENTS = 16
_SERVE = ("tenure", "serve", "--port=0")


class Server(NamedTuple):
    process: psutil.Process
    port: int

    def get(self, path: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request("GET", path)
        response = connection.getresponse()
        answer = response.status, response.read().decode()
        connection.close()
        return answer


@contextmanager
def start(*arguments: object, **environment: str) -> Iterator[Server]:
    command = [sys.executable, "-m", *map(str, arguments)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", **environment}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            greeting = next(line for line in process.stderr if "listening on" in line)
            server = Server(psutil.Process(process.pid), int(greeting.rpartition(":")[2]))
            _wait_until(lambda: server.get("/v2/health/ready")[0] == 200)
            yield server
        finally:
            process.terminate()


def _messages(*, binary: bool) -> list[bytes]:
    """Each client has a sentence of its own."""
    feeds = models.tokens(CLIENTS, 16)
    rows = ({name: feed[n : n + 1] for name, feed in feeds.items()} for n in range(CLIENTS))
    return [request("model", row, binary=binary) for row in rows]


def _for(seconds: float) -> Callable[[], bool]:
    end = time.perf_counter() + seconds
    return lambda: time.perf_counter() < end


def _wait_until(condition: Callable[[], bool]) -> None:
    is_early = _for(120)
    while not condition():
        assert is_early(), "the server has not loaded the model"
        time.sleep(0.1)


def _p99(answers: Sequence[Answer]) -> float:
    return float(np.percentile([answer.seconds for answer in answers], 99))
