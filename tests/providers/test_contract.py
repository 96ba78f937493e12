"""What holds for a session on any provider."""

import asyncio
import gc
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.ops.oracle import evaluate
from tests.support import (
    CPU,
    CUDA,
    REFERENCE,
    assert_close,
    function,
    model,
    wait_until,
    whole,
    with_functions,
)

RNG = np.random.default_rng(0)
LAYER = model(
    "(float[N, 3] x) => (y, h) { p = MatMul(x, w)  h = Add(p, b)  y = Relu(h) }",
    w=whole(RNG, 3, 4),
    b=whole(RNG, 4),
)
FEEDS = {"x": whole(RNG, 2, 3)}
SCALED_TWICE = model("(float[N] x) => (y) { a = Mul(x, w)  y = Mul(a, v) }", w=1.0, v=1.0)
ONES = {"x": np.ones(5, np.float32)}
ENDLESS = model(
    """(float[N] x) => (y) {
        y = Loop<body = b (int64 i, bool go, float[N] v) => (go, w) { w = Sin(v) }>(most, , x)
    }""",
    most=2**62,
)


class Contract:
    """A provider's tests inherit from this, and give its name as the fixture `provider`."""

    @pytest.fixture
    def load(self, provider):
        def load(proto, **keywords):
            session = tenure.InferenceSession(proto, providers=[provider], **keywords)
            assert provider in {step.provider for step in session.plan}
            return session

        return load

    def test_sizes_change_from_run_to_run(self, load):
        with load(LAYER) as session:
            for rows in (2, 7, 0, 1, 2):
                feeds = {"x": whole(RNG, rows, 3)}
                assert_close(session.run(None, feeds), evaluate(LAYER, feeds))
            assert [output.shape for output in session.get_outputs()] == [["N", 4]] * 2

    def test_results_belong_to_the_caller(self, load):
        proto = model(
            "(float[N] x) => (y, z, w) { y = Reshape(x, all)  z = Neg(x) }", all=[-1], w=1.0
        )
        feeds = {"x": np.float32([1, 2])}
        with load(proto) as session:
            results = session.run(["y", "z", "z", "w"], feeds)
            for number, result in enumerate(results):
                assert type(result) is np.ndarray
                result[...] = number
            assert [r.tolist() for r in session.run(None, feeds)] == [[1, 2], [-1, -2], 1]
        assert [result.tolist() for result in results] == [[0, 0], [1, 1], [2, 2], 3]

    def test_any_value_can_be_fetched(self, load):
        with load(LAYER) as session:
            (product,) = session.run(["p"], FEEDS)
            (shifted,) = session.run(["h"], FEEDS)
        assert len(np.unique(shifted - product, axis=0)) == 1
        assert (shifted != product).any()

    def test_what_it_leaves_runs_on_the_providers_after_it(self, load):
        proto = model(
            """(float[N, N] x) => (y) {
                a = Neg(x)  d = Det(a)  b = Mul(a, d)  n = NonZero(b)  c = Cast<to = 1>(n)
                s = ReduceSum(b)  y = Add(c, s)
            }"""
        )
        with load(proto) as session:
            for x in (np.float32([[1, 0], [2, 4]]), np.eye(3, dtype=np.float32)):
                assert_close(session.run(None, {"x": x}), evaluate(proto, {"x": x}), 1e-6)

    def test_bodies_run_on_it_too(self, load):
        proto = model(
            """(float[N] x, int64 n) => (y) {
                a = Neg(x)
                y = Loop<body = b (int64 i, bool go, float[N] v) => (go, w) {
                    t = Mul(v, two)  w = Add(t, a)
                }>(n, , a)
            }""",
            two=2.0,
        )
        feeds = {"x": np.float32([1, 2]), "n": np.array(3)}
        with load(proto) as session:
            assert session.run(None, feeds)[0].tolist() == [-15, -30]

    @pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
    def test_an_index_out_of_range_is_an_error_of_that_run_alone(self, load, index):
        proto = model("(int64[N] i) => (y) { [pick] y = Gather(w, i) }", w=np.float32([1, 2, 3]))
        with load(proto) as session:
            with pytest.raises(errors.InvalidArgument, match=f"'pick'.*index {index} "):
                session.run(None, {"i": [0, index]})
            assert session.run(None, {"i": [-3, 2]})[0].tolist() == [1, 3]

    def test_integers_divide_towards_zero_and_never_by_it(self, load):
        with load(model("(int64[N] a, int64[N] b) => (y) { y = Div(a, b) }")) as session:
            (y,) = session.run(None, {"a": [-7, 7, -(2**63)], "b": [2, -1, -1]})
            assert y.tolist() == [-3, -7, -(2**63)]
            with pytest.raises(errors.Fail, match="by zero"):
                session.run(None, {"a": [1, 1], "b": [1, 0]})

    def test_a_run_sees_wholly_the_old_weights_or_the_new(self, load):
        with load(SCALED_TWICE) as session, ThreadPoolExecutor(2) as threads:
            runs = [threads.submit(session.run, None, ONES) for _ in range(200)]
            for w in (2, 4, 8):
                session.update_weights({"w": np.float32(w), "v": np.float32(1 / w)})
            assert {run.result()[0][0] for run in runs} == {1}
            session.update_weights({"v": np.float32(3)})
            assert session.run(None, ONES)[0][0] == 24

    def test_a_function_is_replaced(self, load):
        proto = model("(float[N] x) => (y) { y = local.f(x) }")
        with load(with_functions(proto, function("f (a) => (b) { b = Neg(a) }"))) as session:
            assert session.run(None, ONES)[0][0] == -1
            session.functions.replace(function("f (a) => (b) { b = Add(a, a) }"))
            assert session.run(None, ONES)[0][0] == 2

    def test_a_deadline_stops_a_run(self, load):
        with load(ENDLESS) as session, pytest.raises(errors.DeadlineExceeded):
            session.run(None, ONES, timeout=0.05)

    def test_closing_cancels_a_run_and_refuses_the_next(self, load):
        session = load(ENDLESS)
        with ThreadPoolExecutor(1) as threads:
            run = threads.submit(session.run, None, ONES)
            assert wait_until(run.running)
            session.close(cancel=True)
            assert isinstance(run.exception(), errors.Cancelled | errors.Closed)
        with pytest.raises(errors.Closed):
            session.run(None, ONES)

    def test_threads_with_different_sizes_share_a_session(self, load):
        all_feeds = [{"x": whole(RNG, rows % 9, 3)} for rows in range(60)]
        with load(LAYER) as session, ThreadPoolExecutor(4) as threads:
            found = threads.map(partial(session.run, None), all_feeds)
            for feeds, results in zip(all_feeds, found, strict=True):
                assert_close(results, evaluate(LAYER, feeds))

    def test_runs_in_the_background(self, load):
        results, done = [], threading.Event()
        with load(LAYER) as session:
            results.append(asyncio.run(session.arun(None, FEEDS)))
            session.run_async(None, FEEDS, lambda r, *_: (results.append(r), done.set()), None)
            assert done.wait(30)
        for outputs in results:
            assert_close(outputs, evaluate(LAYER, FEEDS))

    def test_a_pickled_session_keeps_its_provider_and_weights(self, load, provider):
        with load(SCALED_TWICE) as session:
            session.update_weights({"w": np.float32(5)})
            pickled = pickle.dumps(session)
        gc.collect()
        with pickle.loads(pickled) as session:
            assert session.get_providers()[0] == provider
            assert session.run(None, ONES)[0][0] == 5

    @pytest.mark.parametrize("split", ["data", "pipeline", "tensor"])
    def test_a_split_gives_the_same_answer(self, load, split):
        feeds = {"x": whole(RNG, 6, 3)}
        with tenure.Context(cpu_devices=2) as context:
            session = load(LAYER, context=context, split=split)
            assert_close(session.run(None, feeds), evaluate(LAYER, feeds))

    def test_the_checked_mode_and_the_check_pass(self, load):
        options = tenure.SessionOptions()
        options.add_session_config_entry("tenure.checked", "1")
        with load(LAYER, sess_options=options) as session:
            assert tenure.check(session, FEEDS).passed


class TestCpu(Contract):
    @pytest.fixture
    def provider(self):
        return CPU


class TestReference(Contract):
    @pytest.fixture
    def provider(self):
        return REFERENCE


class TestCuda(Contract):
    @pytest.fixture
    def provider(self, torch_device):
        return CUDA
