import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tenure.core.cancellation import Cancellation
from tenure.distributed.rendezvous import Key, Rendezvous
from tenure.errors import Aborted, Cancelled, DeadlineExceeded, Internal, InvalidArgument
from tests.support import wait_until

TASK = "/job:mnist/replica:1/task:2"
TEXT = f"{TASK}/device:CPU:0;0000000000001ed2;{TASK}/device:GPU:0;var0"


def key(edge="var0"):
    return Key(f"{TASK}/CPU:0", 7890, f"{TASK}/device:GPU:0", edge)


def patient():
    return Cancellation(timeout=10)


def expect(pool, rendezvous, cancellation=None):
    """The future of a receiver that has begun to wait."""
    before = len(rendezvous._waiters)
    received = pool.submit(rendezvous.recv, key(), cancellation or patient())
    assert wait_until(lambda: len(rendezvous._waiters) > before)
    return received


def is_empty(rendezvous):
    return not rendezvous._values and not rendezvous._waiters


@pytest.fixture
def rendezvous():
    return Rendezvous()


@pytest.fixture
def pool():
    with ThreadPoolExecutor(8) as pool:
        yield pool


def test_the_text_of_a_key_is_canonical():
    assert str(key()) == TEXT
    assert Key.parse(TEXT.replace("device:CPU", "CPU")) == key()


@given(st.text("a;%3B25\n", min_size=1))
@example("%3B;%253B")
def test_any_edge_name_survives_printing(edge):
    original = key(edge)
    assert Key.parse(str(original)) == original


@pytest.mark.parametrize(
    "text",
    [
        "foo;bar;baz",
        f"{TEXT};{TEXT}",
        TEXT.replace("1ed2", "1xd2"),
        TEXT.replace("device:GPU", "tpu"),
        TEXT.replace("var0", ""),
        TEXT.removesuffix(";var0"),
    ],
)
def test_bad_key_texts(text):
    with pytest.raises(InvalidArgument):
        Key.parse(text)


@pytest.mark.parametrize(("incarnation", "edge"), [(0, ""), (-1, "x"), (2**64, "x")])
def test_a_key_that_would_not_parse_cannot_be_made(incarnation, edge):
    with pytest.raises(InvalidArgument):
        Key(TASK, incarnation, TASK, edge)


def test_values_queue_up_per_key(rendezvous):
    for value in range(4):
        rendezvous.send(key(str(value % 2)), value)
    assert [rendezvous.recv(key(str(i)), patient()) for i in (1, 0, 0, 1)] == [1, 0, 2, 3]
    assert is_empty(rendezvous)


def test_a_receiver_may_come_first(rendezvous, pool):
    cancellation = patient()
    received = pool.submit(rendezvous.recv, key(), cancellation)
    assert wait_until(lambda: rendezvous._waiters)
    rendezvous.send(key("other"), "not this")
    rendezvous.send(key(), None)
    assert received.result() is None
    assert not cancellation._callbacks


def test_cancelling_removes_only_that_waiter(rendezvous, pool):
    cancellations = [patient() for _ in range(4)]
    got = [expect(pool, rendezvous, cancellation) for cancellation in cancellations]
    for cancellation in cancellations[1::2]:
        cancellation.cancel("asked")
    assert [type(received.exception()) for received in got[1::2]] == [Cancelled, Cancelled]
    rendezvous.send(key(), "first")
    rendezvous.send(key(), "second")
    assert [received.result() for received in got[::2]] == ["first", "second"]
    assert is_empty(rendezvous)


def test_a_cancelled_caller_gets_only_what_is_queued(rendezvous):
    cancellation = patient()
    cancellation.cancel("asked")
    rendezvous.send(key(), "here")
    assert rendezvous.recv(key(), cancellation) == "here"
    with pytest.raises(Cancelled):
        rendezvous.recv(key(), cancellation)


def test_a_waiter_that_timed_out_swallows_nothing(rendezvous):
    with pytest.raises(DeadlineExceeded):
        rendezvous.recv(key(), Cancellation(timeout=0.01))
    rendezvous.send(key(), "next")
    assert rendezvous.recv(key(), patient()) == "next"


def test_a_waiter_that_was_interrupted_swallows_nothing(rendezvous):
    class Interrupted(Cancellation):
        def wait(self, future):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rendezvous.recv(key(), Interrupted())
    assert is_empty(rendezvous)


def test_abort_fails_pending_and_later_calls_with_the_first_error(rendezvous, pool):
    pending = [pool.submit(rendezvous.recv, key(edge), patient()) for edge in "abcd"]
    for edge in "abce":
        rendezvous.send(key(edge), edge)
    assert [received.result() for received in pending[:3]] == list("abc")
    rendezvous.abort(Aborted("first"))
    rendezvous.abort(Internal("second"))
    errors = [
        pending[3].exception(),
        pool.submit(rendezvous.send, key(), 0).exception(),
        pool.submit(rendezvous.recv, key("e"), patient()).exception(),
    ]
    rendezvous.on_abort(errors.append)
    assert [(type(error), str(error)) for error in errors] == [(Aborted, "first")] * 4
    assert len(set(map(id, errors))) == 4
    assert is_empty(rendezvous)


def test_abort_reaches_every_waiter_though_a_callback_raises(rendezvous, pool):
    told = []
    rendezvous.on_abort(lambda _: 1 / 0)
    rendezvous.on_abort(told.append)
    received = expect(pool, rendezvous)
    with pytest.raises(ZeroDivisionError):
        rendezvous.abort(Aborted("lost"))
    rendezvous.close()
    assert [type(error) for error in (*told, received.exception())] == [Aborted, Aborted]


@pytest.mark.usefixtures("no_collector")
def test_an_abort_keeps_no_frame_or_value_alive(rendezvous):
    def fail(array):
        rendezvous.send(key("unread"), array)
        try:
            raise Aborted("lost")
        except Aborted as error:
            rendezvous.abort(error)
        rendezvous.recv(key(), patient())

    arrays = [np.zeros(3)]
    alive = weakref.ref(arrays[0])
    with pytest.raises(Aborted):
        fail(arrays.pop())
    assert alive() is None


def test_callbacks_run_outside_the_lock(rendezvous, pool):
    errors = []
    rendezvous.on_abort(
        lambda _: errors.append(pool.submit(rendezvous.send, key(), 0).exception(10))
    )
    rendezvous.close()
    assert isinstance(errors[0], Cancelled)


def test_a_finaliser_may_cancel_or_abort_while_its_thread_holds_the_lock(rendezvous, pool):
    cancellation = patient()
    cancelled, aborted = expect(pool, rendezvous, cancellation), expect(pool, rendezvous)
    with rendezvous._lock:
        cancellation.cancel("collected")
        assert isinstance(cancelled.exception(10), Cancelled)
        rendezvous.abort(Aborted("collected"))
        assert isinstance(aborted.exception(10), Aborted)


def test_close_cancels_the_receivers_that_remain(rendezvous, pool):
    remaining = expect(pool, rendezvous)
    rendezvous.close()
    assert isinstance(remaining.exception(), Cancelled)


def test_a_callback_may_close(rendezvous):
    rendezvous.on_abort(lambda _: rendezvous.close())
    rendezvous.abort(Aborted("lost"))
    with pytest.raises(Aborted):
        rendezvous.send(key(), 0)


def test_racing_cancels_lose_no_value_and_repeat_none(rendezvous, pool):
    for value in range(500):
        cancellation = patient()
        received = pool.submit(rendezvous.recv, key(), cancellation)
        pool.submit(cancellation.cancel, "asked")
        pool.submit(rendezvous.send, key(), value).result()
        is_cancelled = isinstance(received.exception(), Cancelled)
        assert (rendezvous.recv(key(), patient()) if is_cancelled else received.result()) == value
    assert is_empty(rendezvous)
