"""Collectives as `context.group`, and as operators in a model."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.support import model, wait_until, whole

PARTS = list(whole(np.random.default_rng(0), 3, 3, 6))


@pytest.fixture
def context():
    with tenure.Context(cpu_devices=3) as opened:
        yield opened


@pytest.mark.parametrize(
    ("operation", "keywords", "expected"),
    [
        ("all_reduce", {}, [sum(PARTS)] * 3),
        ("all_reduce", {"op": "max"}, [np.max(PARTS, 0)] * 3),
        ("all_gather", {"axis": 1}, [np.hstack(PARTS)] * 3),
        ("reduce_scatter", {"axis": -1}, np.hsplit(sum(PARTS), 3)),
        ("broadcast", {"source": 1}, [PARTS[1]] * 3),
        ("all_to_all", {}, list(np.swapaxes(PARTS, 0, 1))),
    ],
)
def test_ranks_follow_the_order_given(context, operation, keywords, expected):
    names = ["CPU:2", "CPU:0", "CPU:1"]
    group = context.group(names)
    results = getattr(group, operation)([*map(context.tensor, PARTS, names)], **keywords)
    assert [result.device for result in results] == [device.name for device in group.devices]
    assert [device.name[-5:] for device in group.devices] == names
    np.testing.assert_array_equal([result.numpy() for result in results], expected, strict=True)


def test_members_that_disagree_fail_and_the_group_lives(context):
    group = context.group()
    for parts, error, message in [
        ([*PARTS[:2], PARTS[2][:1]], errors.InvalidArgument, "shape"),
        ([*PARTS[:2], PARTS[2].astype(int)], errors.Internal, "dtype"),
        (PARTS[:2], errors.InvalidArgument, "a list of 3 tensors"),
    ]:
        with pytest.raises(error, match=message):
            group.all_reduce(parts)
    with pytest.raises(errors.InvalidArgument, match="'mean'"):
        group.all_reduce(PARTS, "mean")
    with pytest.raises(errors.InvalidArgument, match="source is 3"):
        group.broadcast(PARTS, 3)
    with pytest.raises(errors.DeadlineExceeded):
        group.all_reduce(PARTS, timeout=0)
    np.testing.assert_array_equal(group.all_reduce(PARTS)[2].numpy(), sum(PARTS))


@pytest.mark.parametrize("devices", [[], ["CPU:0", "/cpu:0"], ["CPU:0", "CPU:9"]])
def test_a_bad_group(context, devices):
    with pytest.raises(errors.InvalidArgument):
        context.group(devices)


def test_threads_share_a_group(context):
    group = context.group()
    with ThreadPoolExecutor(4) as threads:
        sums = threads.map(lambda n: group.all_reduce([[n], [n], [1]])[0].numpy()[0], range(40))
    assert list(sums) == [2 * n + 1 for n in range(40)]


def members(context, body):
    proto = model(f"(float[N, M] x, int64[1] pick) => (y) {{ g = Gather(x, pick)  {body} }}")
    return [tenure.InferenceSession(proto, context=context, devices=[d]) for d in context.devices]


def run_all(sessions, parts=PARTS, picks=(0, 0, 0)):
    """Each member's result or error."""
    with ThreadPoolExecutor(3) as threads:
        feeds = [{"x": part, "pick": [pick]} for part, pick in zip(parts, picks, strict=True)]
        runs = [
            threads.submit(s.run, None, f, timeout=20)
            for s, f in zip(sessions, feeds, strict=False)
        ]
    return [run.exception() or run.result()[0] for run in runs]


ROWS = [part[:1] for part in PARTS]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "s = com.microsoft.AllReduce(g)  n = Neg(s)  y = com.microsoft.AllReduce(n)",
            [-3 * sum(ROWS)] * 3,
        ),
        (
            "a = com.microsoft.AllGather<group_size = 3, axis = 1>(g)  y = Neg(a)",
            [-np.hstack(ROWS)] * 3,
        ),
        (
            "y = com.microsoft.AllToAll<group_size = 3>(g)",
            np.reshape(ROWS, (3, 3, 2)).swapaxes(0, 1).reshape(3, 1, 6),
        ),
    ],
)
def test_sessions_on_a_contexts_devices_are_one_group(context, body, expected):
    sessions = members(context, body)
    assert "transfer" in {step.kind for step in sessions[0].plan}
    for _ in range(3):
        np.testing.assert_array_equal(run_all(sessions), expected, strict=True)


def test_a_member_that_fails_wakes_the_others_and_the_next_run_works(context):
    sessions = members(context, "y = com.microsoft.AllReduce(g)")
    first, culprit, third = run_all(sessions, picks=(0, 9, 0))
    assert isinstance(culprit, errors.InvalidArgument)
    for error in (first, third):
        assert isinstance(error, errors.Aborted)
        assert "CPU:1 failed" in str(error)
    outcomes = run_all(sessions, [PARTS[0][:, :2], *PARTS[1:]])
    assert all(isinstance(error, errors.InvalidArgument | errors.Aborted) for error in outcomes)
    np.testing.assert_array_equal(run_all(sessions), [sum(ROWS)] * 3)


def test_a_run_that_fails_before_it_begins_is_still_that_members_turn(context):
    sessions = members(context, "y = com.microsoft.AllReduce(g)")
    outcomes = run_all(sessions, [PARTS[0].astype(int), *PARTS[1:]])
    assert [*map(type, outcomes)] == [errors.InvalidArgument, errors.Aborted, errors.Aborted]
    sessions[0].run(["g"], {"x": PARTS[0], "pick": [0]})
    assert all("needed no collective" in str(error) for error in run_all(sessions[1:]))
    np.testing.assert_array_equal(run_all(sessions), [sum(ROWS)] * 3)


def test_a_model_with_collectives_cannot_be_split(context):
    proto = model("(float[N] x) => (y) { n = Neg(x)  y = com.microsoft.AllReduce(n) }")
    with pytest.raises(errors.InvalidArgument, match="cannot be split"):
        tenure.InferenceSession(proto, context=context, split="pipeline")


def test_a_member_whose_peers_never_come_obeys_its_deadline_and_the_close(context):
    session = members(context, "y = com.microsoft.AllReduce(g)")[0]
    with pytest.raises(errors.DeadlineExceeded):
        session.run(None, {"x": PARTS[0], "pick": [0]}, timeout=0.05)
    with ThreadPoolExecutor() as thread:
        run = thread.submit(session.run, None, {"x": PARTS[0], "pick": [0]})
        assert not wait_until(run.done, seconds=0.1)
        context.close()
        assert isinstance(run.exception(), errors.Closed)


def test_a_group_size_that_is_not_the_contexts(context):
    for error in run_all(members(context, "y = com.microsoft.AllGather<group_size = 2>(g)")):
        assert "group_size is 2, but the context has 3 devices" in str(error)


def test_a_run_with_peers_never_restarts_for_sizes_that_depend_on_data(context):
    body = "s = com.microsoft.AllReduce(g)  i = NonZero(pick)  f = Cast<to = 1>(i)  y = Add(s, f)"
    np.testing.assert_array_equal(
        run_all(members(context, body), picks=(1, 1, 1)), [sum(PARTS)[1:2]] * 3
    )
