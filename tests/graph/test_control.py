import time

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tenure
from tenure import errors
from tests.support import CPU, checked_session, function, model, normal, whole, with_functions

CHOICE = """(bool c, float[n, 8] x) => (float[n, 8] y) {
    y = If(c) <
        then_branch = g () => (float[n, 8] a) { p = MatMul(x, w) a = Relu(p) },
        else_branch = g () => (float[n, 8] a) { a = Neg(x) }
    >
}"""
POWERS = """(int64 trips, float[n, 8] x) => (float[n, 8] y, float[t, n] sums) {
    y, sums = Loop(trips, "", x) <body = g (int64 i, bool c, float[n, 8] v)
        => (bool again, float[n, 8] next, float[n] total) {
        again = Identity(c)
        next = MatMul(v, w)
        total = ReduceSum<keepdims=0>(next, last)
    }>
}"""
ENDLESS = """(float[n] x) => (float[n] y, float[t, n] all) {
    y, all = Loop("", "", x) <body = g (int64 i, bool c, float[n] v)
        => (bool c, float[n] next, float[n] v) { next = Neg(v) }>
}"""


def kinds(session):
    return [step.kind for step in session.plan]


def test_both_branches_run_on_kernels_and_follow_a_weight_update():
    rng = np.random.default_rng(0)
    w, x = whole(rng, 8, 8), whole(rng, 5, 8)
    with checked_session(model(CHOICE, w=w)) as session:
        assert kinds(session) == ["nested", "native", "native"]
        assert {step.provider for step in session.plan} == {CPU}
        for weights in (w, -w):
            session.update_weights({"w": weights})
            for c, expected in ((True, np.maximum(x @ weights, 0)), (False, -x)):
                np.testing.assert_array_equal(
                    session.run(None, {"c": np.array(c), "x": x})[0], expected
                )


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_loop_carries_and_scans(trips):
    rng = np.random.default_rng(trips)
    w, x = whole(rng, 8, 8), whole(rng, 5, 8)
    with checked_session(model(POWERS, w=w, last=[1])) as session:
        y, sums = session.run(None, {"trips": np.array(trips), "x": x})
        assert set(kinds(session)[1:]) == {"native"}
    powers = [x @ np.linalg.matrix_power(w, n) for n in range(trips + 1)]
    np.testing.assert_array_equal(y, powers[-1])
    assert sums.tolist() == [power.sum(1).tolist() for power in powers[1:]]


def test_a_value_may_grow_in_length_and_in_rank_and_later_runs_plan_nothing():
    proto = model(
        """(int64 trips, float[0] empty, float[1] one) => (float[n] long, float[] deep) {
        long, deep = Loop(trips, "", empty, one) <body = g (int64 i, bool c, float[] a, float[] b)
            => (bool c, float[] longer, float[] deeper) {
            longer = Concat<axis=0>(a, one)
            deeper = Unsqueeze(b, first)
        }>
    }""",
        first=[0],
    )
    feeds = {"empty": np.float32([]), "one": np.float32([7])}
    with checked_session(proto) as session:
        plans = []
        for trips in (4, 4, 2, 0):
            long, deep = session.run(None, {"trips": np.array(trips), **feeds})
            assert (long.tolist(), deep.shape) == ([7] * trips, (1,) * (trips + 1))
            plans.append(session.loaded_model.runner.current.plans)
        assert plans[0] is plans[1]
        assert len(plans[0]) == 1


def test_branches_may_differ_in_rank():
    proto = model("""(bool c, float[n] x) => (float[] y) {
        z = If(c) <
            then_branch = g () => (float[] a) { a = ReduceSum<keepdims=0>(x) },
            else_branch = g () => (float[] x) {}
        >
        y = Neg(z)
    }""")
    with checked_session(proto) as session:
        for c, expected in [(False, [-1, -2]), (True, -3)] * 2:
            (y,) = session.run(None, {"c": np.array(c), "x": np.float32([1, 2])})
            assert y.tolist() == expected


def test_a_choice_on_sizes_costs_no_step():
    proto = model(
        """(float[n] x) => (float[] y) {
        n = Shape(x)
        single = Equal(n, one)
        y = If(single) <
            then_branch = g () => (float[] a) { a = Neg(x) },
            else_branch = g () => (float[] a) { a = Abs(x) }
        >
    }""",
        one=[1],
    )
    with checked_session(proto) as session:
        assert session.run(None, {"x": np.float32([1])})[0].tolist() == [-1]
        assert session.run(None, {"x": np.float32([1, -2])})[0].tolist() == [1, 2]
        assert kinds(session) == ["native"]


def test_a_branch_that_cannot_run_fails_only_if_it_is_taken():
    with checked_session(model(CHOICE, w=np.ones((3, 3), np.float32))) as session:
        x = np.ones((2, 8), np.float32)
        np.testing.assert_array_equal(session.run(None, {"c": np.array(False), "x": x})[0], -x)
        with pytest.raises(errors.Fail, match=r"\(If\): node 'p' \(MatMul\)"):
            session.run(None, {"c": np.array(True), "x": x})


def test_weights_of_one_name_in_two_branches_stay_apart():
    proto = model("""(bool c) => (float[] y) {
        y = If(c) <then_branch = g () => (float[] k) {}, else_branch = g () => (float[] k) {}>
    }""")
    for number, branch in enumerate(proto.graph.node[0].attribute):
        branch.g.initializer.append(numpy_helper.from_array(np.float32([number]), "k"))
    with checked_session(proto) as session:
        assert [session.run(None, {"c": np.array(c)})[0].item() for c in (True, False)] == [0, 1]


def test_a_function_may_hold_nested_loops_that_read_its_arguments():
    repeat = function("""Repeat (n, x) => (y) {
        y = Loop(n, "", x) <body = g (int64 i, bool c, float[] a) => (bool c, float[] b) {
            b = Loop(n, "", a) <body = h (int64 j, bool d, float[] u) => (bool d, float[] v) {
                v = Add(u, x)
            }>
        }>
    }""")
    proto = with_functions(
        model("(int64 n, float[m] x) => (float[m] y) {y = local.Repeat(n, x)}"), repeat
    )
    with checked_session(proto) as session:
        assert session.run(None, {"n": np.array(3), "x": np.float32([1, 2])})[0].tolist() == [
            10,
            20,
        ]


def test_a_sequence_keeps_what_was_put_in_it():
    proto = model("""(int64 n, float[m] x) => (seq(float[m]) all) {
        none = SequenceEmpty()
        all, y = Loop(n, "", none, x) <body = g (int64 i, bool c, seq(float[]) s, float[] v)
            => (bool c, seq(float[]) t, float[] w) {
            doubled = Add(v, v)
            t = SequenceInsert(s, doubled)
            w = Neg(doubled)
        }>
    }""")
    with tenure.InferenceSession(proto) as session:
        (result,) = session.run(None, {"n": np.array(3), "x": np.float32([1])})
    assert [x.item() for x in result] == [2, -4, 8]


def test_control_flow_works_in_a_pipeline():
    rng = np.random.default_rng(0)
    text = CHOICE.replace("(bool c, float[n, 8] x)", "(bool c, float[n, 8] x0)")
    text = text.replace("y = If", "x = MatMul(x0, w) z = If")[:-1] + "y = MatMul(z, w) }"
    w, x = whole(rng, 8, 8), whole(rng, 3, 8)
    with (
        tenure.Context(cpu_devices=3) as context,
        tenure.InferenceSession(model(text, w=w), context=context, split="pipeline") as session,
    ):
        (y,) = session.run(None, {"c": np.array(True), "x0": x})
        assert len({step.device for step in session.plan}) == 3
    np.testing.assert_array_equal(y, np.maximum(x @ w @ w, 0) @ w)


def test_an_endless_loop_obeys_the_deadline_and_the_memory_limit():
    with tenure.InferenceSession(model(ENDLESS), memory_limit=10**7) as session:
        start = time.monotonic()
        with pytest.raises(errors.DeadlineExceeded):
            session.run(None, {"x": np.float32([])}, timeout=0.05)
        assert time.monotonic() - start < 30
        with pytest.raises(errors.ResourceExhausted, match="memory_limit"):
            session.run(None, {"x": np.ones(10**5, np.float32)})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("a = Neg(x)", "a = IsNaN(x)", r"both a tensor\(float\) and a tensor\(bool\)"),
        ("a = Neg(x)", "a = Neg(nothing)", "reads 'nothing', which nothing defines"),
        ("a = Neg(x)", "a = Neg(y)", "cycle"),
        ("a = Neg(x)", "a = Nag(x)", r"node 'a' \(Nag\)"),
        ("else_branch", "other_branch", "'else_branch' is missing"),
        ("bool c", "float c", r"its condition is a tensor\(float\)"),
    ],
)
def test_a_malformed_body_is_refused(old, new, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        tenure.InferenceSession(model(CHOICE.replace(old, new), w=np.ones((8, 8), np.float32)))


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]], ids=["flat", "coordinates"])
@pytest.mark.parametrize("as_node", [False, True])
def test_sparse_weights(indices, as_node):
    values = numpy_helper.from_array(np.float32([3, 4]), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    proto = model("(float[2, 3] x) => (float[2, 3] y) { y = Add(x, w) }")
    if as_node:
        proto.graph.node.append(onnx.helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    else:
        proto.graph.sparse_initializer.append(sparse)
    x = normal(np.random.default_rng(0), 2, 3)
    with checked_session(proto) as session:
        (y,) = session.run(None, {"x": x})
    np.testing.assert_array_equal(y, x + np.float32([[0, 3, 0], [0, 0, 4]]))
