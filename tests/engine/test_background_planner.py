"""Planning outlives the run that asked for it, and ends with the session."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import tenure
from tenure import errors
from tenure.runtime.constant_store import ConstantStore
from tests.support import model, wait_until

PROTO = model(
    "(float[N, 8] x) => (y) {y = Relu(x) p = MatMul(x, a) q = MatMul(p, b)}",
    **{name: np.eye(8, dtype=np.float32) * n for n, name in enumerate("ab", 2)},
)
FEEDS = {"x": np.ones((1, 8), np.float32)}


@pytest.fixture
def slow(monkeypatch):
    """A session whose plan for "q" waits, at each of its two constants, until `go` is set."""
    state = SimpleNamespace(go=threading.Event(), constants=[], error=None)

    def evaluate_later(store, recipe, evaluate=ConstantStore._evaluate):
        state.constants.append(recipe)
        assert state.go.wait(30)
        if state.error:
            raise state.error
        return evaluate(store, recipe)

    with tenure.InferenceSession(PROTO) as state.session:
        monkeypatch.setattr(ConstantStore, "_evaluate", evaluate_later)
        yield state
        state.go.set()


def time_out(session):
    with pytest.raises(errors.DeadlineExceeded):
        session.run(["q"], FEEDS, timeout=0.02)


def cancel_task(session):
    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(session.arun(["q"], FEEDS), 0.02))


def start_planning(slow, give_up=time_out):
    while not slow.constants:
        give_up(slow.session)


@pytest.mark.parametrize("give_up", [time_out, cancel_task])
def test_runs_that_give_up_do_not_undo_the_planning(slow, plans_built, give_up):
    start_planning(slow, give_up)
    give_up(slow.session)
    assert slow.session.run(None, FEEDS, timeout=30)[0].sum() == 8  # other plans go on serving
    slow.go.set()
    np.testing.assert_array_equal(slow.session.run(["q"], FEEDS)[0], 6 * FEEDS["x"])
    assert (plans_built(), len(slow.constants)) == (1, 2)


def test_close_ends_planning_that_no_run_waits_for(slow):
    start_planning(slow)
    with ThreadPoolExecutor() as other:
        closing = other.submit(slow.session.close)
        assert wait_until(lambda: slow.session.loaded_model.runner.owner.closed)
        assert not closing.done()
        slow.go.set()
        closing.result(30)
    assert len(slow.constants) == 1


def test_close_lets_a_run_that_waits_for_its_plan_finish(slow):
    with ThreadPoolExecutor() as others:
        running = others.submit(slow.session.run, ["q"], FEEDS, timeout=60)
        assert wait_until(lambda: slow.constants, 30)
        others.submit(slow.session.close)
        assert wait_until(lambda: slow.session.loaded_model.runner.owner.closed)
        slow.go.set()
        assert running.result(30)[0].sum() == 48


def test_a_failure_after_the_run_has_gone_reaches_the_next_run(slow, plans_built):
    start_planning(slow)
    slow.error = errors.ResourceExhausted("no room for it")
    slow.go.set()
    with pytest.raises(errors.ResourceExhausted, match="no room for it"):
        slow.session.run(["q"], FEEDS, timeout=30)
    assert plans_built() == 1
    slow.error = None
    assert slow.session.run(["q"], FEEDS, timeout=30)[0].sum() == 48
