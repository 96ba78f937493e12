"""Which axes are batches whose rows do not mix."""

import numpy as np
import pytest
from hypothesis import given

import tenure
from tests.graph.judging import judge
from tests.planner.networks import random_network, transformer
from tests.support import REFERENCE, SEEDS, model

CONSTANTS = {
    "w": np.ones((4, 4), np.float32),
    "row": np.ones((1, 4), np.float32),
    "zero": [0],
    "one": [1],
    "two": [2],
    "first": 0,
    "step": 1,
    "flat": [-1],
    "fours": [-1, 4],
    "eights": [-1, 8],
    "columns": [4, -1],
    "pads": [1, 0, -1, 0],
}


def axes_of(body, inputs="float[N, 4] x"):
    with tenure.InferenceSession(model(f"({inputs}) => (y) {{ {body} }}", **CONSTANTS)) as session:
        return session.batch_axes


@pytest.mark.parametrize(
    ("body", "axis"),
    [
        ("p = MatMul(x, w)  y = Softmax(p)", 0),
        ("t = Transpose(x)  y = MatMul(w, t)", 1),
        ("f = Reshape(x, flat)  n = Neg(f)  y = Reshape(n, fours)", 0),
        ("t = Transpose(x)  f = Reshape(t, flat)  n = Neg(f)  y = Reshape(n, columns)", 1),
        ("s = Shape(x)  e = Expand(row, s)  y = Concat<axis = 1>(e, x)", 0),
        ("y = ReduceSum<keepdims = 0>(x, one)", 0),
        ("y = Gather<axis = 1>(x, two)", 0),
    ],
)
def test_independent_rows(body, axis):
    assert axes_of(body) == ({"x": 0}, {"y": axis})


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax<axis = 0>(x)",
        "m = ReduceMean(x, zero)  y = Sub(x, m)",
        "t = Transpose(x)  p = MatMul(x, t)  y = MatMul(p, x)",
        "y = CumSum(x, first)",
        "y = Pad(x, pads)",
        "y = Slice(x, zero, two, zero)",
        "y = Reshape(x, eights)",
        "y = Reshape(x, columns)",
        "t = Transpose(x)  y = Reshape(t, fours)",
        "c = Concat<axis = 0>(x, x)  y = Reshape(c, eights)",
        "s = Shape<end = 1>(x)  n = Cast<to = 1>(s)  y = Div(x, n)",
        "s = Shape<end = 1>(x)  n = Squeeze(s)  y = Range(first, n, step)",
        "s = Shape<end = 1>(x)  y = Expand(s, s)",
        "q, s, z = DynamicQuantizeLinear(x)  y = Identity(q)",
        "r = RandomUniform<shape = [4]>()  y = Add(x, r)",
        "y = Neg(w)",
        "y = NonZero(x)",
    ],
)
def test_rows_that_mix_or_might(body):
    assert axes_of(body) is None


def test_several_inputs():
    inputs = "float[S, N] x, float[M] bias, float[1] scale"
    axes = axes_of("m = ReduceMax(x, zero)  s = Add(m, bias)  y = Mul(s, scale)", inputs)
    assert axes == ({"x": 1, "bias": 0}, {"y": 1})
    assert axes_of("y = Neg(x)", "float[2, 4] x") is None


def test_a_transformer():
    assert tenure.InferenceSession(transformer(layers=1)).batch_axes == ({"ids": 0}, {"y": 0})


class RowByRow:
    """Stands in for a session, and holds it to its word."""

    def __init__(self, session):
        self.session = session

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.session.close()

    def run(self, _, feeds):
        rows = [self.session.run(None, {"a": row[None]}) for row in feeds["a"]]
        axes = self.session.batch_axes.outputs.values()
        return [*map(np.concatenate, zip(*rows, strict=True), axes)]


@given(seed=SEEDS)
def test_what_is_proven_holds_for_random_graphs(seed):
    proto, runs = random_network(seed)
    session = tenure.InferenceSession(proto, providers=[REFERENCE])
    if session.batch_axes:
        judge(RowByRow(session), proto, runs[:2])
