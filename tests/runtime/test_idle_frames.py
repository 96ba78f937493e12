"""Working memory that runs have stopped using goes back to the system."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tenure
from tenure.runtime.frame import Frame
from tests.support import model

# The product takes 64 MB for a large feed, and nothing that is fetched does.
PROTO = model(
    """(float[N, 1] x) => (y) {
        t = Transpose(x)  p = MatMul(x, t)  q = MatMul(p, x)  y = Neg(q)
    }"""
)
LARGE, SMALL = ({"x": np.ones((n, 1), np.float32)} for n in (4096, 4))
PRODUCT = 4096 * 4096 * 4


def two_at_once(session, monkeypatch):
    both = threading.Barrier(2)
    with monkeypatch.context() as patches, ThreadPoolExecutor(2) as callers:
        patches.setattr(Frame, "choose_threads", lambda _: both.wait(30))
        list(callers.map(lambda _: session.run(None, LARGE), range(2)))


def on_another_plan(session, _):
    session.run(["q"], LARGE)


@pytest.mark.parametrize(("burst", "frames"), [(two_at_once, 2), (on_another_plan, 1)])
def test_memory_of_a_burst_comes_back(monkeypatch, burst, frames):
    def resident():
        return psutil.Process().memory_info().rss

    with tenure.InferenceSession(PROTO) as session:
        burst(session, monkeypatch)
        peak = resident()
        for _ in range(48):
            assert session.run(None, SMALL)[0].tolist() == [[-4]] * 4
        assert peak - resident() > 0.9 * frames * PRODUCT
        assert (session.run(["q"], LARGE)[0] == 4096).all()
