"""Large runs of all sessions fit the process's memory together, or take turns."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenure
from tenure import errors
from tenure.core import budget
from tenure.core.system.resources import resident_memory
from tenure.runtime import admission
from tenure.runtime.frame import Frame
from tests.runtime.test_idle_frames import LARGE, PRODUCT, PROTO, SMALL
from tests.support import model


@pytest.fixture
def leave_room(monkeypatch):
    """Makes the machine as large as what the process holds, and so many bytes more."""

    def leave(nbytes):
        gc.collect()
        admission._release_idle_memory()
        monkeypatch.setattr(admission, "MIN_CLAIM_BYTES", 1 << 20)
        monkeypatch.setattr(budget, "MACHINE_BYTES", resident_memory() + int(nbytes))

    yield leave
    assert not admission._claims


@pytest.fixture(scope="module")
def sessions():
    with tenure.InferenceSession(PROTO) as first, tenure.InferenceSession(PROTO) as second:
        first.run(None, SMALL)
        second.run(None, SMALL)
        yield first, second


def test_runs_that_do_not_fit_together_take_turns(sessions, leave_room, monkeypatch):
    leave_room(1.6 * PRODUCT)
    sessions[0].run(None, LARGE)  # so that one of them needs no more than it has
    residents = []
    monkeypatch.setattr(Frame, "choose_threads", lambda _: residents.append(resident_memory()))
    with ThreadPoolExecutor(4) as callers:
        results = [*callers.map(lambda session: session.run(None, LARGE), 3 * sessions)]
    assert all((y == -4096).all() for (y,) in results)
    assert budget.MACHINE_BYTES - PRODUCT < max(residents) <= budget.MACHINE_BYTES


def test_a_waiting_run_heeds_its_deadline_and_small_ones_pass(sessions, leave_room, monkeypatch):
    leave_room(1.6 * PRODUCT)
    is_running, may_end = threading.Event(), threading.Event()

    def hold(_):
        if not is_running.is_set():
            is_running.set()
            may_end.wait(60)

    monkeypatch.setattr(Frame, "choose_threads", hold)
    with ThreadPoolExecutor(1) as caller:
        caller.submit(sessions[0].run, None, LARGE)
        assert is_running.wait(60)
        with pytest.raises(errors.DeadlineExceeded):
            sessions[1].run(None, LARGE, timeout=0.1)
        assert (sessions[1].run(None, SMALL)[0] == -4).all()
        may_end.set()


def test_a_run_that_cannot_fit_beside_the_process_is_refused(sessions, leave_room):
    leave_room(0.7 * PRODUCT)
    for _ in range(2):
        with pytest.raises(errors.ResourceExhausted, match="this process has only"):
            sessions[0].run(None, LARGE)
    assert (sessions[0].run(None, SMALL)[0] == -4).all()


def test_the_parts_of_one_run_do_not_wait_for_each_other(leave_room):
    """The first stage's claim counts twice, and the second waits for its value or its room."""
    stages = model(
        """(float[N, 1] x) => (y) {
            t = Transpose(x)  p = MatMul(x, t)  q = MatMul(p, x)
            u = Transpose(q)  r = MatMul(x, u)  y = MatMul(r, x)
        }"""
    )
    with (
        tenure.Context(cpu_devices=2) as context,
        tenure.InferenceSession(stages, context=context, split="pipeline") as session,
    ):
        assert len(session.plan.devices) == 2
        session.run(None, SMALL)
        leave_room(2.6 * PRODUCT)
        np.testing.assert_array_equal(session.run(None, LARGE, timeout=30)[0], 4096**2)
