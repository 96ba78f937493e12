"""A cluster whose workers are in this process. All is real but Ray, so it needs no namespace."""

import errno
import itertools
import subprocess
import threading
from contextlib import contextmanager
from copy import copy
from queue import SimpleQueue
from unittest import mock

import numpy as np

import tenure
from tenure.cluster import worker_pool
from tenure.cluster.supervisor_messages import Connect, Connected, Replace
from tenure.cluster.worker import Worker
from tests.support import model, normal

RNG = np.random.default_rng(0)
WEIGHTS = {"a": normal(RNG, 64, 256), "b": normal(RNG, 256, 64), "c": normal(RNG, 64, 64)}
LAYERS = model(
    """(float[N, 64] x) => (float[N, 64] y) {
        p = MatMul(x, a)  r = Relu(p)  q = MatMul(r, b)  s = Tanh(q)  y = MatMul(s, c) }""",
    **WEIGHTS,
)
X = normal(RNG, 9, 64)


def layers(x, a, b, c):
    return np.tanh(np.maximum(x @ a, 0) @ b) @ c


class InProcessSupervisor:
    def __init__(self, *, is_private):
        self.workers, self._events = [], SimpleQueue()

    def send(self, command):
        assert not isinstance(command, Replace), "a worker was given up on"
        if isinstance(command, Connect):
            self._events.put(Connected("127.0.0.1"))
            return
        for task in range(command.workers):
            self.workers.append(worker := Worker(task, "127.0.0.1", command.config))
            self._events.put(worker.started)

    def events(self):
        return iter(self._events.get, None)

    def last_log_line(self):
        return "it was stopped"

    def stop(self):
        self._events.put(None)

    def close(self):
        for worker in self.workers:
            worker.close()


@contextmanager
def cluster_here(**settings):
    """The cluster, and its two workers."""
    with mock.patch.object(worker_pool, "SupervisorProcess", InProcessSupervisor):
        cluster = tenure.Cluster(2, heartbeat_limit=120, **settings)
    with cluster:
        yield cluster, cluster._pool._supervisor.workers


@contextmanager
def failing(owner, name, error, number=0, counts=lambda *_: True):
    """One call of the function fails. The list that this yields is empty until then."""
    real, calls, failed = getattr(owner, name), itertools.count(), []

    def fail_once(*arguments, **keywords):
        if counts(*arguments) and next(calls) == number:
            failed.append(number)
            raise copy(error)
        return real(*arguments, **keywords)

    with mock.patch.object(owner, name, fail_once):
        yield failed


NO_THREAD = threading.Thread, "start", RuntimeError("can't start new thread")
NO_PROCESS = subprocess, "Popen", OSError(errno.EAGAIN, "Resource temporarily unavailable")
