from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from tenure.core.cancellation import Cancellation
from tenure.distributed.collectives import member, peers
from tenure.distributed.collectives.member import Member
from tenure.distributed.collectives.requests import Operation
from tenure.distributed.collectives.resolver import Resolver
from tenure.distributed.collectives.transport import LocalTransport
from tenure.distributed.rendezvous import Rendezvous
from tenure.errors import Aborted, Cancelled, DeadlineExceeded, Internal, InvalidArgument
from tenure.plan.collectives import Kind
from tests.distributed.collectives.support import devices
from tests.support import wait_until, whole

REDUCTIONS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
OPS = st.sampled_from(list(REDUCTIONS))
SIZES = st.integers(1, 4)
SHAPES = array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
DTYPES = st.sampled_from([np.float32, np.float64, np.float16, np.int8, np.int64, np.bool_])


class Step:
    """One step of a group, with a thread per member."""

    def __init__(self, members, resolver=None, step_id=0):
        self.members, self.step_id = members, step_id
        self.resolver = resolver or Resolver()
        self.rendezvous = Rendezvous()
        self.transport = LocalTransport(self.rendezvous)

    def start(self, rank, tensor, cancellation=None, instance_key=0, **fields):
        part = Member(1, self.step_id, self.members, rank, self.resolver.admit, self.transport)
        operation = Operation(**{"kind": Kind.ALL_REDUCE} | fields)
        cancellation = cancellation or Cancellation(timeout=10)
        pool = ThreadPoolExecutor(1)
        future = pool.submit(part.perform, instance_key, operation, tensor, cancellation)
        pool.shutdown(wait=False)
        return future

    def run(self, tensors, **fields):
        """Also holds the results to what every collective promises."""
        for tensor in tensors:
            tensor.flags.writeable = False
        futures = [self.start(index, tensor, **fields) for index, tensor in enumerate(tensors)]
        results = [future.result() for future in futures]
        for index, result in enumerate(results):
            assert result.flags.writeable
            assert result.flags.c_contiguous
            assert not any(np.shares_memory(result, other) for other in tensors + results[:index])
        assert not self.rendezvous._values
        return results

    def is_blocked(self, count):
        return len(self.rendezvous._waiters) == count

    def assert_the_next_step_works(self):
        self.resolver.end_step(self.step_id)
        assert not self.resolver._steps
        following = Step(self.members, self.resolver, self.step_id + 1)
        assert following.run([np.ones(1) for _ in self.members])[0] == len(self.members)


def in_rings(offsets):
    """Makes all-reduces use these rings, if any are given."""
    choose = (lambda *_: tuple(offsets)) if offsets else member.default_offsets
    return mock.patch.object(member, "default_offsets", choose)


def run(tensors, **fields):
    return Step(devices(len(tensors))).run(tensors, **fields)


def inputs(size, shape, dtype=np.float32):
    """In column-major order, so that nothing can count on the layout."""
    rng = np.random.default_rng(size)
    return [np.array(whole(rng, *shape, dtype=dtype), order="F") for _ in range(size)]


def reduced(tensors, op="sum"):
    return np.asarray(REDUCTIONS[op].reduce(tensors, dtype=tensors[0].dtype))


def assert_equal(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


def assert_all_fail(futures, error_type, text):
    for future in futures:
        with pytest.raises(error_type, match=text):
            future.result()


@given(SIZES, SHAPES, DTYPES, OPS, st.lists(st.integers(-3, 3), max_size=3))
@example(3, (), np.float32, "sum", [])
@example(3, (0, 2), np.float32, "sum", [0, -1])
def test_all_reduce(size, shape, dtype, op, offsets):
    tensors = inputs(size, shape, dtype)
    with in_rings(offsets):
        assert_equal(run(tensors, op=op), [reduced(tensors, op)] * size)


@pytest.mark.parametrize("length", [1, 2, 1001, 4095, 1045991])
@pytest.mark.parametrize("offsets", [(), (0, -1, 1)])
def test_all_reduce_gives_every_member_the_same_bytes(length, offsets):
    tensors = list(np.random.default_rng(0).standard_normal((5, length), np.float32))
    with in_rings(offsets):
        results = Step(devices(3, 2)).run(tensors)
    assert len({result.tobytes() for result in results}) == 1
    np.testing.assert_allclose(results[0], reduced(tensors), atol=1e-5)


def test_piece_c_is_summed_from_position_c_onwards():
    tensors = [np.full(3, value, np.float32) for value in (1, 1e8, -1e8)]
    assert run(tensors)[0].tolist() == [0, 1, 0]


@pytest.mark.parametrize("kind", [Kind.ALL_REDUCE, Kind.REDUCE_SCATTER])
@pytest.mark.parametrize(
    ("dtype", "large"),
    [(np.float16, 2048), (ml_dtypes.bfloat16, 256), (ml_dtypes.float8_e4m3fn, 16)],
)
def test_narrow_floats_are_rounded_once(kind, dtype, large):
    for result in run([np.full(3, value, dtype) for value in (large, 1, 1)], kind=kind):
        assert_equal([result], [np.full(result.shape, large + 2, dtype)])


@pytest.mark.filterwarnings("error")
def test_overflow_is_a_result():
    assert run([np.array(60000, np.float16) for _ in range(2)])[0] == np.inf


def test_a_numpy_scalar_counts_as_a_tensor():
    step = Step(devices(2))
    futures = [step.start(index, np.float32(index + 1)) for index in range(2)]
    assert [future.result() for future in futures] == [3, 3]


@given(SIZES, SHAPES, DTYPES | st.just(object), st.integers(-3, 2))
@example(3, (), np.float32, 0)
def test_all_gather(size, shape, dtype, axis):
    tensors, axis = inputs(size, shape, dtype), int(np.fmod(axis, max(1, len(shape))))
    expected = np.concatenate([np.atleast_1d(tensor) for tensor in tensors], axis)
    assert_equal(run(tensors, kind=Kind.ALL_GATHER, axis=axis), [expected] * size)


@given(SIZES, SHAPES.filter(len), DTYPES, OPS, st.integers(-3, 2))
def test_reduce_scatter(size, shape, dtype, op, axis):
    shape, axis = list(shape), int(np.fmod(axis, len(shape)))
    shape[axis] *= size
    tensors = inputs(size, shape, dtype)
    results = run(tensors, kind=Kind.REDUCE_SCATTER, op=op, axis=axis)
    assert_equal(results, np.split(reduced(tensors, op), size, axis))


@given(SIZES, SHAPES, DTYPES, st.integers(0, 3))
def test_broadcast(size, shape, dtype, source):
    tensors, source = inputs(size, shape, dtype), source % size
    assert_equal(run(tensors, kind=Kind.BROADCAST, source=source), [tensors[source]] * size)


@given(SIZES, SHAPES, DTYPES)
def test_all_to_all(size, shape, dtype):
    tensors = inputs(size, (*shape, size), dtype)
    blocks = np.array([np.split(tensor.reshape(-1), size) for tensor in tensors])
    expected = blocks.swapaxes(0, 1).reshape(size, *shape, size)
    assert_equal(run(tensors, kind=Kind.ALL_TO_ALL), expected)


@pytest.mark.parametrize("kind", Kind)
def test_long_transfers_go_in_pieces(kind, monkeypatch):
    tensors = inputs(3, (30,))
    expected = run(tensors, kind=kind)
    monkeypatch.setattr(peers, "PIECE_BYTES", 12)
    assert_equal(run(tensors, kind=kind), expected)


def test_ranks_order_the_result():
    step = Step(devices(3)[::-1])
    futures = [step.start(2 - i, np.array(i), kind=Kind.ALL_GATHER) for i in range(3)]
    assert [future.result().tolist() for future in futures] == [[2, 1, 0]] * 3


def test_an_axis_may_be_counted_from_either_end():
    step = Step(devices(2))
    futures = [step.start(i, np.ones((1, 1)), kind=Kind.ALL_GATHER, axis=2 * i - 1) for i in (0, 1)]
    assert [future.result().shape for future in futures] == [(1, 2)] * 2


def test_operations_of_one_step_do_not_mix():
    step = Step(devices(2))
    order = [(0, 1), (0, 2), (1, 2), (1, 1)]
    futures = [step.start(index, np.full(4, key), instance_key=key) for index, key in order]
    assert [set(future.result()) for future in futures] == [{2}, {4}, {4}, {2}]


@pytest.mark.parametrize(
    ("tensor", "fields", "text"),
    [
        (np.ones(3), {"kind": Kind.ALL_TO_ALL}, "2 equal blocks"),
        (np.ones((2, 3)), {"kind": Kind.REDUCE_SCATTER, "axis": 1}, "2 equal blocks"),
        (np.ones(()), {"kind": Kind.REDUCE_SCATTER}, "2 equal blocks"),
        (np.ones(2), {"kind": Kind.ALL_GATHER, "axis": 1}, "no axis 1"),
        (np.ones(2), {"op": "mean"}, "'mean' is not a reduction"),
        (np.ones(2), {"kind": "scatter"}, "'scatter' is not a collective"),
        (np.array(["a"], object), {}, "dtype object"),
    ],
)
def test_bad_arguments(tensor, fields, text):
    step = Step(devices(2))
    assert_all_fail([step.start(i, tensor, **fields) for i in range(2)], InvalidArgument, text)
    step.assert_the_next_step_works()


@pytest.mark.parametrize(
    ("usual", "odd", "error_type", "term"),
    [
        ({}, {"kind": Kind.ALL_GATHER}, Internal, "kind"),
        ({}, {"tensor": np.ones((3, 3), np.int32)}, Internal, "dtype"),
        ({}, {"tensor": np.ones(9)}, InvalidArgument, "shape"),
        ({"tensor": np.ones(0)}, {"tensor": np.ones(1)}, InvalidArgument, "shape"),
        ({}, {"op": "max"}, Internal, "op"),
        ({"kind": Kind.ALL_GATHER}, {"axis": 1}, InvalidArgument, "axis"),
        ({"kind": Kind.BROADCAST, "source": 2}, {"tensor": np.ones(9)}, InvalidArgument, "shape"),
    ],
)
def test_a_disagreement_reaches_early_and_late_members(usual, odd, error_type, term):
    step, usual = Step(devices(3)), {"tensor": np.ones((3, 3))} | usual
    early = step.start(0, **usual)
    assert wait_until(lambda: step.is_blocked(1))
    assert_all_fail([step.start(1, **usual | odd), early], error_type, f"disagree on the {term}")
    assert_all_fail([step.start(2, **usual)], error_type, f"disagree on the {term}")
    step.assert_the_next_step_works()


@pytest.mark.parametrize("kind", Kind)
def test_cancelling_one_member_wakes_the_rest(kind):
    step, cancellation = Step(devices(3)), Cancellation(timeout=10)
    futures = [
        step.start(0, np.ones(3), cancellation, kind=kind, source=2),
        step.start(1, np.ones(3), kind=kind, source=2),
    ]
    assert wait_until(lambda: step.is_blocked(2))
    cancellation.cancel("asked")
    assert_all_fail(futures, Cancelled, "because asked")
    step.assert_the_next_step_works()


def test_cancelling_before_joining_wakes_the_rest_and_spares_the_group():
    step, cancellation = Step(devices(2)), Cancellation()
    waiting = step.start(0, np.ones(1))
    assert wait_until(lambda: step.is_blocked(1))
    cancellation.cancel("asked")
    assert_all_fail([step.start(1, np.ones(1), cancellation), waiting], Cancelled, "because asked")
    step.assert_the_next_step_works()


def test_one_deadline_ends_the_wait_for_a_missing_member():
    step = Step(devices(3))
    futures = [step.start(0, np.ones(1)), step.start(1, np.ones(1), Cancellation(timeout=0.01))]
    assert_all_fail(futures, DeadlineExceeded, "0.01 s")
    step.assert_the_next_step_works()


@pytest.mark.parametrize("failing_send", range(4))
def test_a_failed_transfer_aborts_the_rest(failing_send):
    step, countdown = Step(devices(3)), iter(range(failing_send, -9, -1))

    class Faulty(LocalTransport):
        def send(self, source, *rest):
            if source == step.members[0] and next(countdown) == 0:
                raise OSError("the link is down")
            super().send(source, *rest)

    step.transport = Faulty(step.rendezvous)
    failing, successor, last = (step.start(index, np.ones(3)) for index in range(3))
    assert_all_fail([failing], OSError, "the link is down")
    assert_all_fail([successor], Aborted, "CPU:0 left .*the link is down")
    assert isinstance(last.exception(), Aborted | None)  # it may have had all that it needs
    step.assert_the_next_step_works()


def test_a_member_that_never_waits_still_stops_between_pieces(monkeypatch):
    monkeypatch.setattr(peers, "PIECE_BYTES", 8)
    step, cancellation, sent = Step(devices(2)), Cancellation(timeout=10), []

    class Cancelling(LocalTransport):
        def send(self, *message):
            sent.append(message)
            cancellation.cancel("asked")

    step.transport = Cancelling(step.rendezvous)
    source = step.start(0, np.ones(100), cancellation, kind=Kind.BROADCAST)
    assert_all_fail([source, step.start(1, np.ones(100), kind=Kind.BROADCAST)], Cancelled, "asked")
    assert len(sent) == 1
