import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import SEEDS, UNITS, check, checked_session, model, normal

SHAPES = st.tuples(st.integers(0, 4), st.integers(1, 20), st.integers(1, 70))


@pytest.mark.parametrize("unit", UNITS)
@given(shape=SHAPES, axis=st.integers(-2, -1), seed=SEEDS)
def test_layer_normalization(unit, shape, axis, seed):
    rng = np.random.default_rng(seed)
    proto = model(
        f"""(float[A, B, C] x, float[C] scale, float[C] bias) => (float y) {{
            y = LayerNormalization<axis = {axis}>(x, scale, bias)
        }}"""
    )
    feeds = {
        "x": normal(rng, *shape),
        "scale": normal(rng, shape[2]),
        "bias": normal(rng, shape[2]),
    }
    assert check(proto, feeds, unit=unit, tolerance=2e-6)[-1] == "normalize"


def test_normalization_is_accurate_far_from_zero():
    x = normal(np.random.default_rng(0), 4, 1000) + np.float32(1e5)
    exact = (x - x.mean(-1, np.float64, keepdims=True)) / x.std(-1, np.float64, keepdims=True)
    text = "(float[4, 1000] x) => (float y) { y = LayerNormalization<epsilon = 0.0>(x, one) }"
    with checked_session(model(text, one=1.0)) as session:
        np.testing.assert_allclose(session.run(None, {"x": x})[0], exact, atol=2e-6)


@pytest.mark.parametrize("unit", UNITS)
@given(
    operator=st.sampled_from(["Softmax", "LogSoftmax"]),
    shape=SHAPES,
    axis=st.integers(0, 2),
    seed=SEEDS,
)
def test_softmax(unit, operator, shape, axis, seed):
    rng = np.random.default_rng(seed)
    x = normal(rng, *shape) * 30
    x[rng.random(shape) < 0.1] = -np.inf
    x[rng.random(shape) < 0.003] = rng.choice([np.nan, np.inf])
    proto = model(
        f"(float[A, B, C] x) => (float y) {{ s = {operator}<axis = {axis}>(x) y = Neg(s) }}"
    )
    kernel = {"Softmax": "softmax", "LogSoftmax": "log_softmax"}[operator]
    assert kernel in check(proto, {"x": x}, unit=unit, tolerance=1e-6)
