"""Whatever the graph, the sizes and the numbers, a session gives the reference's answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tenure import errors
from tests.graph.judging import judge
from tests.graph.random_graphs import random_case
from tests.graph.rewrites.near_misses import near_miss
from tests.ops.oracle import evaluate
from tests.support import SEEDS, UNITS, check, checked_session, model

THREE = {"x": np.float32([1, 2, 3])}


@pytest.mark.parametrize("generate", [random_case, near_miss])
@given(seed=SEEDS, unit=st.sampled_from(UNITS))
def test_a_generated_graph(generate, seed, unit):
    proto, runs = generate(seed)
    judge(checked_session(proto, unit), proto, runs)


@pytest.mark.parametrize("other", ["Relu(x)", "Tanh(x)", "Mul(x, nearly)", "Cast<to = 10>(x)"])
def test_the_judge_tells_graphs_apart(other):
    text, nearly = "(float[N] x) => (y) {{ t = {}  y = Exp(t) }}".format, 1.0001
    session = checked_session(model(text(other), nearly=nearly))
    with pytest.raises(AssertionError):
        judge(session, model(text("Identity(x)")), [{"x": np.float32([-1, 2])}])


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("y = ReduceSum(x, twice)", {"twice": [0, -1]}),
        ("a = Mul(s, big)  b = Mul(a, big)  y = Div(b, big)", {"big": [2**40]}),
        ("a = Add(s, most)  y = Less(a, zero)", {"most": [2**63 - 1], "zero": [0]}),
        ("i = Cast<to = 6>(s)  a = Mul(i, big)  y = Cast<to = 7>(a)", {"big": np.int32([2**30])}),
        ("c = Concat<axis = 0>(s, s)  y = ReduceProd<noop_with_empty_axes = 1>(c)", {}),
        (
            "e = Expand(x, wide)  c = Neg(e)  y = Slice(c, last, least, zero, least)",
            {"wide": [2, 1], "last": [-1], "least": [-(2**63)], "zero": [0]},
        ),
        ("l = Mul(x, huge)  y = ReduceL2(l)", {"huge": 1e20}),
        ("l = Max(x, huge)  y = LpNormalization(l)", {"huge": 3e38}),
        ("l = Mul(x, low)  y = Pow(l, half)", {"low": -np.inf, "half": 0.5}),
    ],
)
def test_integers_and_floats_at_their_limits(body, weights):
    check(model(f"(float[N] x) => (y) {{ s = Shape(x)  {body} }}", **weights), THREE)


@pytest.mark.parametrize(("opset", "clip"), [(21, "Clip(x, zero)"), (10, "Clip<min = 0.0>(x)")])
def test_clip_keeps_to_the_range_of_float16(opset, clip):
    text = f"(float16[N] x) => (y) {{ c = {clip}  y = Sub(c, c) }}"
    check(model(text, opset, zero=np.float16(0)), {"x": np.float16([np.inf, -1])})


def test_a_transposed_convolution_whose_input_proves_to_be_as_long_as_another():
    text = "(float[M] z, float[1, 1, N] x) => (y, s) { y = ConvTranspose(x, w)  s = Add(z, x) }"
    check(model(text, w=np.float32([[[1, 2]]])), {"x": np.float32([[[1, 2, 3]]]), "z": THREE["x"]})


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        ("y = Clip(x, x)", errors.Fail, "single value"),
        ("y = Slice(x, zero, zero, nothing)", errors.Fail, "differ in length"),
        ("e = Expand(x, huge)  y = Size(e)", errors.ResourceExhausted, "2..63 elements"),
    ],
)
def test_what_the_reference_refuses(body, error, message):
    weights = {"zero": [0], "nothing": np.int64([]), "huge": [2**40, 2**40, 1]}
    with pytest.raises(error, match=message):
        checked_session(model(f"(float[N] x) => (y) {{ {body} }}", **weights)).run(None, THREE)


def test_the_reference_norm_keeps_its_digits_beside_a_large_offset():
    x = np.float32([1000.1, 999.7, 1000.6])
    proto = model("(float[3] x) => (y) { y = LayerNormalization<epsilon = 0.0>(x, one) }", one=1.0)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(*evaluate(proto, {"x": x}), (wide - wide.mean()) / wide.std(), 1e-6)


def test_a_plan_is_not_built_from_the_sizes_of_two_runs():
    text = """(float[N] x) => (y) {
        r = Reshape(x, deep)  s = SequenceConstruct(x)
        t = SequenceMap<body = b (float[] e) => (float[] q) { q = Squeeze(r) }>(s)
        a = SequenceAt(t, zero)  y = Add(a, x)
    }"""
    runs = [{"x": np.ones(length, np.float32)} for length in (5, 1, 7)]
    check(model(text, deep=[0, 1, -1], zero=0), *runs, native=False)
