import signal
import threading
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tenure.core import cancellation as module
from tenure.core.cancellation import Cancellation
from tenure.errors import Cancelled, DeadlineExceeded
from tests.support import wait_until


def test_the_first_reason_stays():
    cancellation = Cancellation()
    cancellation.check()
    cancellation.cancel("first")
    cancellation.cancel("second")
    with pytest.raises(Cancelled, match="because first"):
        cancellation.check()


def test_each_callback_runs_once_and_in_order():
    cancellation, calls = Cancellation(), []
    cancellation.register(lambda: calls.append(1))
    cancellation.register(lambda: calls.append(2))
    cancellation.cancel("asked")
    cancellation.cancel("asked again")
    assert calls == [1, 2]


def test_registering_after_cancel_is_refused():
    cancellation = Cancellation()
    cancellation.cancel("asked")
    assert cancellation.register(pytest.fail) is None
    cancellation.cancel("asked again")


def test_removal_says_whether_the_callback_will_never_run():
    cancellation = Cancellation()
    early, late = cancellation.register(pytest.fail), cancellation.register(lambda: None)
    assert cancellation.deregister(early)
    cancellation.cancel("asked")
    assert not cancellation.deregister(late)


def test_deregister_does_not_wait_for_a_running_callback():
    cancellation, events, proceed = Cancellation(), [], threading.Event()

    def callback():
        events.append("began")
        proceed.wait(10)
        events.append("ended")

    registration = cancellation.register(callback)
    with ThreadPoolExecutor() as pool:
        pool.submit(cancellation.cancel, "asked")
        assert wait_until(lambda: events)
        events.append(cancellation.deregister(registration))
        proceed.set()
    assert events == ["began", False, "ended"]


def test_a_callback_may_cancel_register_and_deregister_itself():
    cancellation, answers = Cancellation(), []

    def callback():
        cancellation.cancel("again")
        answers.extend([cancellation.register(pytest.fail), cancellation.deregister(registration)])

    registration = cancellation.register(callback)
    cancellation.cancel("asked")
    assert answers == [None, False]


def test_a_failing_callback_does_not_hold_up_the_rest():
    cancellation, calls = Cancellation(), []
    cancellation.register(lambda: 1 / 0)
    cancellation.register(lambda: calls.append("ran"))
    with pytest.raises(ZeroDivisionError):
        cancellation.cancel("asked")
    assert calls == ["ran"]


def test_a_child_is_cancelled_with_its_parent():
    parent = Cancellation()
    with parent.child() as child, child.child() as grandchild:
        parent.cancel("asked")
        with pytest.raises(Cancelled, match="because asked"):
            grandchild.check()
    with parent.child() as late, pytest.raises(Cancelled, match="because asked"):
        late.check()


def test_a_child_can_be_cancelled_alone():
    parent = Cancellation()
    with parent.child() as child, parent.child() as sibling:
        child.cancel("asked")
        parent.check()
        sibling.check()


def test_a_finished_child_is_detached():
    parent = Cancellation()
    with parent.child() as child:
        pass
    parent.cancel("asked")
    child.check()


def test_a_child_shares_the_deadline_and_the_switch():
    switch = SimpleNamespace(terminate=False)
    with Cancellation(0, switch).child() as child:
        with pytest.raises(DeadlineExceeded, match="timeout of 0 s"):
            child.check()
        switch.terminate = True
        with pytest.raises(Cancelled, match="terminate"):
            child.check()


def test_wait_prefers_a_result_that_is_already_there():
    future = Future()
    future.set_result(7)
    assert Cancellation(timeout=0).wait(future) == 7


def test_a_result_or_a_cancel_wakes_wait_without_polling(monkeypatch):
    monkeypatch.setattr(module, "POLL_S", 60)
    cancellation, future = Cancellation(), Future()
    with ThreadPoolExecutor() as pool:
        served, starved = (pool.submit(cancellation.wait, f) for f in (future, Future()))
        assert wait_until(lambda: len(cancellation._callbacks) == 2)
        future.set_result(7)
        assert served.result(10) == 7
        cancellation.cancel("asked")
        assert isinstance(starved.exception(10), Cancelled)


def test_wait_notices_the_deadline():
    cancellation = Cancellation(timeout=0.01)
    with pytest.raises(DeadlineExceeded):
        cancellation.wait(Future())
    assert not cancellation._callbacks


def test_wait_notices_the_switch():
    switch = SimpleNamespace(terminate=False)
    threading.Timer(0.01, setattr, (switch, "terminate", True)).start()
    with pytest.raises(Cancelled, match="terminate"):
        Cancellation(10, switch).wait(Future())


def test_wait_notices_ctrl_c():
    cancellation = Cancellation(timeout=10)

    def interrupt():
        if wait_until(lambda: cancellation._callbacks):
            signal.raise_signal(signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        cancellation.wait(Future())


@pytest.mark.usefixtures("no_collector")
def test_a_failed_wait_leaves_no_cycle():
    futures = [Future()]
    futures[0].set_exception(Cancelled("asked"))
    alive = weakref.ref(futures[0])
    with pytest.raises(Cancelled):
        Cancellation().wait(futures.pop())
    assert alive() is None
