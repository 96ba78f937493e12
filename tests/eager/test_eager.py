import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import tenure
from tenure import errors
from tenure.eager import local
from tests.api.recording import recording_provider
from tests.support import function, model, wait_until, whole

CPU0, CPU1 = (f"/job:localhost/replica:0/task:0/device:CPU:{n}" for n in (0, 1))
A = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def context():
    with tenure.Context(cpu_devices=2) as opened:
        yield opened


def same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def test_a_device_list_outlives_its_context():
    with tenure.Context(cpu_devices=2) as context:
        devices = context.devices
    del context
    gc.collect()
    assert [(d.name, d.type) for d in devices] == [(CPU0, "CPU"), (CPU1, "CPU")]
    assert devices[0].memory_limit == psutil.virtual_memory().total
    assert devices[0].incarnation != tenure.Context().devices[0].incarnation


@pytest.mark.parametrize("count", [0, -1, 10**6, "2"])
def test_a_bad_count_of_devices(count):
    with pytest.raises(errors.InvalidArgument, match="cpu_devices"):
        tenure.Context(count)


def test_a_tensor_is_a_copy_and_so_is_what_it_gives(context):
    array = A.copy()
    x = context.tensor(array, device="CPU:1")
    array[:] = 0
    x.numpy()[:] = 0
    same(x, A)
    assert (x.device, x.backing_device, x.shape, x.dtype) == (CPU1, CPU1, (2, 2), np.float32)
    assert not np.asarray(x).flags.writeable


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        ([1.5], None, np.float32([1.5])),
        (3, None, np.array(3)),
        (np.ones(2), None, np.ones(2)),
        ([1, 2], "uint8", np.uint8([1, 2])),
        (["a"], None, np.array(["a"], object)),
        (A.T, None, A.T),
    ],
)
def test_what_makes_a_tensor(context, data, dtype, expected):
    same(context.tensor(data, dtype=dtype), expected)


@pytest.mark.parametrize(
    ("data", "dtype"), [([1.5], "int32"), ([300], "uint8"), ([[1], []], None), (None, None)]
)
def test_what_does_not(context, data, dtype):
    with pytest.raises(errors.InvalidArgument):
        context.tensor(data, dtype=dtype)


def test_copies_between_devices(context):
    x = context.tensor(np.float32([np.nan, -0.0, 1]))
    there, here = x.to(CPU1), x.to("/cpu:0")
    assert np.shares_memory(here, x)
    assert not np.shares_memory(there, x)
    original = x.numpy().tobytes()
    del x, here
    assert (there.device, there.to("CPU:0").numpy().tobytes()) == (CPU1, original)
    with pytest.raises(errors.InvalidArgument, match="no device 'GPU:0'"):
        there.to("GPU:0")
    assert there.to(context.devices[0]).device == CPU0


def test_dlpack_both_ways_and_the_consumer_keeps_the_memory():
    class Exporter:
        __dlpack__, __dlpack_device__ = A.__dlpack__, A.__dlpack_device__

    with tenure.Context() as context:
        x = context.tensor(Exporter())
        y = x + x
        shared = np.from_dlpack(y)
        assert np.shares_memory(shared, y)
    del context, x, y
    gc.collect()
    np.testing.assert_array_equal(shared, 2 * A)


@pytest.mark.parametrize(
    "expression",
    [
        *(
            f"x {operator} x"
            for operator in ("+", "-", "*", "/", "@", "<", "<=", ">", ">=", "==", "!=")
        ),
        *("2 - x", "x * 0.5", "12 / x", "x ** 2", "2 ** x", "-x", "abs(-x)", "A + x", "x - A[0]"),
        *("i % 3", "i & 6", "i | 1", "~i", "(x > 1) & (x < 4)", "~(x > 1) ^ True"),
    ],
)
def test_arithmetic_is_numpys(context, expression):
    arrays = {"x": A, "i": np.int32([-4, 7])}
    tensors = {name: context.tensor(array) for name, array in arrays.items()}
    same(eval(expression, {"A": A}, tensors), eval(expression, {"A": A}, arrays))


def test_operators_take_attributes_lists_and_gaps(context):
    x, ops = context.tensor(A), context.ops
    same(ops.Transpose(x, perm=[1, 0]), A.T)
    same(ops.LeakyRelu(-x, alpha=2), -2 * A)
    same(ops.Cast(x, to=np.int8), A.astype(np.int8))
    same(ops.ReduceSum(x, [1], keepdims=0), A.sum(1))
    same(ops.Clip(x, None, 2), A.clip(None, 2))
    same(ops.Where(x > 2, x, 0), np.where(A > 2, A, 0))
    same(ops.Gather(x, [1]), A[1:])
    same(context.tensor(np.float64([3])) ** 0.1, np.float64([3]) ** 0.1)
    same(ops.TopK(x, [1])[1], np.array([[1], [1]]))
    for parts in (ops.Split(x, num_outputs=2), ops.Split(x, [1, 1])):
        assert [part.numpy().tolist() for part in parts] == [[[1, 2]], [[3, 4]]]


def test_mistakes_are_explained_and_the_context_lives(context):
    x = context.tensor(A)
    assert not hasattr(context.ops, "Frobnicate")
    for mistake, error, message in [
        (lambda: context.ops.Frobnicate(x), errors.InvalidArgument, "no operator 'Frobnicate'"),
        (lambda: x + context.tensor([1]), errors.InvalidGraph, "Add.*int64"),
        (lambda: x + context.tensor([1.0, 2, 3]), errors.Fail, r"\(2, 2\) and \(3,\)"),
        (lambda: context.tensor([1]) * 0.5, errors.InvalidArgument, "do not fit int64"),
        (lambda: context.ops.Relu(x, colour=1), errors.InvalidGraph, "colour"),
        (context.ops.Split, errors.InvalidGraph, "Split"),
        (lambda: context.ops.Split(x, num_outputs=-1), errors.InvalidArgument, "num_outputs"),
        (lambda: context.ops.Elu(x, alpha="a"), errors.InvalidArgument, "alpha='a'"),
        (lambda: context.ops.Relu(x, device="CPU:7"), errors.InvalidArgument, "'CPU:7'"),
        (lambda: x + tenure.Context().tensor(A), errors.InvalidArgument, "another context"),
    ]:
        with pytest.raises(error, match=message):
            mistake()
    same(x + x, 2 * A)


def test_an_operator_runs_where_its_first_tensor_is_and_the_policy_decides_on_copies(context):
    x, y = context.tensor(A), context.tensor(A, "CPU:1")
    assert [(x + y).device, (y + x).device, context.ops.Neg(x, device="CPU:1").device] == [
        CPU0,
        CPU1,
        CPU1,
    ]
    with context.copy_policy("explicit"), ThreadPoolExecutor() as other_thread:
        with pytest.raises(
            errors.InvalidArgument, match=r"is on .*CPU:1, but is needed on .*CPU:0"
        ):
            x + y
        same(other_thread.submit(lambda: x + y).result(), 2 * A)
    same(x + y, 2 * A)


def test_an_operator_is_planned_once_for_all_sizes(context, plans_built):
    for rows in range(1, 6):
        x = context.tensor(np.ones((rows, 3), np.float32))
        same(x * rows, np.full((rows, 3), rows, np.float32))
    assert plans_built() == 1


def test_operators_run_on_the_contexts_providers_which_close_last():
    calls = []
    with tenure.Context(providers=[recording_provider("R", calls.append)]) as context:
        same(context.ops.Sin(context.tensor(A)), np.sin(A))
    assert calls == ["open", "claim", "lower", "load", "run", "unload", "close"]


def test_the_cache_is_bounded_even_under_concurrent_use(context, monkeypatch):
    monkeypatch.setattr(local, "MAX_CACHED_CALLS", 2)
    x = context.tensor(-A)
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(lambda n: context.ops.LeakyRelu(x, alpha=n % 4), range(60)))
    for number, result in enumerate(results):
        same(result, -A * (number % 4))
    assert len(context._dispatcher._calls) == 2


def test_tensors_feed_a_session(context):
    with tenure.InferenceSession(model("(float[2, 2] x) => (y) { y = Neg(x) }")) as session:
        np.testing.assert_array_equal(session.run(None, {"x": context.tensor(A, "CPU:1")})[0], -A)


def test_calling_a_function(context):
    context.functions.add(
        function(
            "Leak <slope> (v) => (r, s) { r = LeakyRelu<alpha: float = @slope>(v)  s = Neg(v) }"
        ),
        function("Outer (v) => (r) { r, s = local.Leak<slope = 3.0>(v) }"),
    )
    x = context.tensor(-A, "CPU:1")
    leaked, negated = context.call("local::Leak", x, slope=2.0)
    same(leaked, -2 * A)
    same(negated, A)
    (result,) = context.call("local::Outer", x)
    same(result, -3 * A)
    assert result.device == CPU1
    context.functions.replace(function("Leak <slope> (v) => (r, s) { r = Abs(v)  s = Abs(v) }"))
    same(context.call("local::Outer", x)[0], A)
    with pytest.raises(errors.InvalidArgument, match="no function local::Nope"):
        context.call("local::Nope", x)
    with pytest.raises(errors.InvalidArgument, match="has 1 inputs"):
        context.call("local::Outer", x, x)


def test_closing_a_context_closes_its_sessions_and_leaves_tensors_readable():
    proto = model("(float[2, 2] x) => (y) { y = Neg(x) }")
    with tenure.Context() as context:
        x, group = context.tensor(A), context.group()
        x + x
        first, second = (tenure.InferenceSession(proto, context=context) for _ in range(2))
        first.close()
        second.run(None, {"x": x})
    for use in (
        lambda: second.run(None, {"x": A}),
        lambda: x + x,
        lambda: x - x,
        lambda: x.to("CPU:0"),
        lambda: context.tensor(A),
        lambda: group.all_reduce([x]),
        lambda: tenure.InferenceSession(proto, context=context),
    ):
        with pytest.raises(errors.Closed):
            use()
    same(x, A)


def test_a_session_or_a_tensor_keeps_its_context_open_and_no_longer():
    calls = []
    context = tenure.Context(providers=[recording_provider("R", calls.append)])
    session = tenure.InferenceSession(
        model("(float[2, 2] x) => (y) { y = Neg(x) }"), context=context
    )
    x = context.tensor(A)
    del context
    gc.collect()
    session.run(None, {"x": x + x})
    del session
    assert "close" not in calls
    del x
    assert calls[-1] == "close"


def test_close_and_collection_racing_with_use_give_a_right_answer_or_closed():
    array = whole(np.random.default_rng(0), 90, 90)

    def use(x, answers):
        with pytest.raises(errors.Closed):  # noqa: PT012
            while True:
                answers.append(np.array_equal((x @ x.to("CPU:1")).numpy(), array @ array))

    with ThreadPoolExecutor(3) as threads:
        for answers_first in range(15):
            context, answers = tenure.Context(2), []
            users = [threads.submit(use, context.tensor(array), answers) for _ in range(3)]
            assert wait_until(lambda a=answers, n=answers_first: len(a) >= n)
            threading.Thread(target=gc.collect, args=[0]).start()
            context.close()
            for user in users:
                user.result()
            assert all(answers)
