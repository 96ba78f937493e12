"""Where the standard's own spelling of an operator loses digits, or does not load."""

import numpy as np
import pytest

from tests.ops.oracle import evaluate
from tests.ops.single import bf16, f16, f32, i32, node, u8
from tests.support import assert_close, check, checked_session, model, normal

PARTS = {
    "peak": "m = ReduceMax(x, last)",
    "shift": "s = Sub(x, m)",
    "weights": "e = Exp(s)",
    "total": "t = ReduceSum(e, last)",
    "result": "l = Log(t)  y = Sub(s, l)",
}
NEAR_MISSES = [
    {"peak": "m = ReduceMax(x, first)"},
    {"peak": "m = ReduceMax(z, last)"},
    {"peak": "m = ReduceMax<keepdims = 0>(x, last)"},
    {"peak": "m = ReduceMax(x)", "total": "t = ReduceSum(e)"},
    {"shift": "s = Sub(m, x)"},
    {"weights": "e = Exp(x)"},
    {"total": "t = ReduceSum<keepdims = 0>(e, last)"},
    {"total": "t = ReduceSum(e, first)"},
    {"result": "l = Log(t)  y = Sub(x, l)"},
]


def spelled(changes):
    body = "  ".join((PARTS | changes).values())
    signature = "(float[N, N] x, float[N, N] z) => (float[N, N] y)"
    return model(f"{signature} {{ {body} }}", first=[0], last=[-1])


@pytest.mark.parametrize("changes", [{}, *NEAR_MISSES], ids=str)
def test_the_answer_stays(changes):
    rng, proto = np.random.default_rng(0), spelled(changes)
    feeds = {"x": normal(rng, 5, 5), "z": normal(rng, 5, 5)}
    special = feeds | {"x": feeds["x"] + np.diag(np.float32([0, np.inf, -np.inf, np.nan, 0]))}
    with checked_session(proto) as session:
        for given in (feeds, special):
            assert_close(session.run(None, given), evaluate(proto, given), 1e-6)


def test_a_result_near_zero_keeps_its_digits():
    x = np.float32([[0, -20], [-30, 0]])
    with checked_session(spelled({})) as session:
        (y,) = session.run(None, {"x": x, "z": x})
    np.testing.assert_allclose(y.diagonal(), -np.exp([-20, -30]), rtol=1e-5)


@pytest.mark.parametrize("opset", [9, 13, 29])
def test_mean_variance_normalization_survives_a_large_mean(opset):
    text = "(float[2] x) => (float[2] y) { y = MeanVarianceNormalization<axes = [0]>(x) }"
    with checked_session(model(text, opset)) as session:
        assert_close(session.run(None, {"x": np.float32([1e5, 1e5 + 2])}), [np.float32([-1, 1])])


def test_group_normalization_of_opset_18_loads():
    signature = "(float[N, 4, L] x) => (float[N, 4, L] y)"
    text = f"{signature} {{ y = GroupNormalization<num_groups = 2>(x, s, b) }}"
    proto = model(text, 18, s=np.float32([2, 3]), b=np.float32([4, 5]))
    check(proto, {"x": normal(np.random.default_rng(0), 2, 4, 3)}, tolerance=1e-6)


ONES = np.ones((1, 1, 2, 1))
LOG_HALF = np.log(0.5)


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        (node("Shrink", u8([1, 9]), lambd=1.5, bias=2.0), [u8([0, 7])]),
        (node("CenterCropPad", f32([1, 2, 3]), i32([1])), [f32([2])]),
        (
            node("SoftmaxCrossEntropyLoss", bf16([[3, 3]]), [0], outputs=2),
            [bf16(-LOG_HALF), bf16([[LOG_HALF] * 2])],
        ),
        (node("Attention", f16(ONES), f16(ONES), f32(ONES * 3)), [f16(ONES * 3)]),
    ],
    ids=lambda value: getattr(value, "operator", ""),
)
def test_dtypes_that_the_function_body_lacks(example, expected):
    with checked_session(example.model) as session:
        assert_close(session.run(None, example.feeds), expected)
