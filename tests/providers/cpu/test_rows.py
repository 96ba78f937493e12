"""The kernels that work on whole rows, such as norms and softmax."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops.oracle import evaluate
from tests.support import SEEDS, check, checked_session, model, normal
from tests.units import UNITS_BY_COST

SHAPES = st.tuples(st.integers(0, 4), st.integers(1, 20), st.integers(1, 70))


@pytest.mark.parametrize("unit", UNITS_BY_COST)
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
    kernels = check(proto, feeds, unit=unit, tolerance=2e-6)
    assert kernels == ["normalize"] or axis == -2  # where the parameters repeat within a row


def test_normalization_is_accurate_far_from_zero():
    x = normal(np.random.default_rng(0), 4, 1000) + np.float32(1e5)
    exact = (x - x.mean(-1, np.float64, keepdims=True)) / x.std(-1, np.float64, keepdims=True)
    text = "(float[4, 1000] x) => (float y) { y = LayerNormalization<epsilon = 0.0>(x, one) }"
    with checked_session(model(text, one=1.0)) as session:
        np.testing.assert_allclose(session.run(None, {"x": x})[0], exact, atol=2e-6)


@pytest.mark.parametrize("unit", UNITS_BY_COST)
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


@pytest.mark.parametrize("unit", UNITS_BY_COST)
@given(
    norm=st.sampled_from(["InstanceNormalization", "GroupNormalization<num_groups = 3>"]),
    channels=st.sampled_from([3, 36]),
    length=st.sampled_from([0, 2, 30, 3000]),
    channels_last=st.booleans(),
    seed=SEEDS,
)
def test_norms_over_pixels_keep_the_layout(unit, norm, channels, length, channels_last, seed):
    rng = np.random.default_rng(seed)
    order, axes = ([0, 2, 1], f"L, {channels}") if channels_last else ([0, 1, 2], f"{channels}, L")
    proto = model(
        f"""(float[N, {axes}] x) => (float y) {{
            image = Transpose<perm = {order}>(x)
            normal = {norm}(image, scale, bias)
            y = Transpose<perm = {order}>(normal)
        }}""",
        scale=normal(rng, channels),
        bias=normal(rng, channels),
    )
    x = normal(rng, 2, channels, length).transpose(order)
    assert "transpose_copy" not in check(proto, {"x": x}, unit=unit, tolerance=2e-5)


def test_normalization_across_memory_is_accurate_far_from_zero():
    x = normal(np.random.default_rng(0), 5000, 20) + np.float32(1e5)
    exact = (x - x.mean(0, np.float64)) / x.std(0, np.float64)
    text = """(float[5000, 20] x) => (float y) {
        rows = Transpose(x)  y = LayerNormalization<epsilon = 0.0>(rows, one)
    }"""
    with checked_session(model(text, one=1.0)) as session:
        np.testing.assert_allclose(session.run(None, {"x": x})[0], exact.T, atol=1e-5)


@pytest.mark.parametrize("operator", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_normalization_is_right_up_to_the_largest_numbers(operator, order):
    noise, largest = normal(np.random.default_rng(0), 41), np.finfo(np.float32).max
    rows = [noise * 1e38, noise * 1e30 + 1e36, noise * 1e36 - 3e38, noise * 1e19, noise]
    rows += [np.sign(noise) * largest, *(noise * 0 + level for level in (largest, 1e12, 3e20))]
    x = np.stack(rows)
    wide = x.astype(np.float64)
    wide -= wide.mean(1, keepdims=True) * (operator == "LayerNormalization")
    exact = wide / np.sqrt(np.mean(wide**2, 1, keepdims=True) + 1e-5)
    text = f"(float[A, B] x) => (y) {{ t = Transpose<perm = {order}>(x) y = {operator}(t, one) }}"
    proto, feeds = model(text, 23, one=1.0), {"x": x.transpose(order)}
    np.testing.assert_allclose(evaluate(proto, feeds)[0], exact, atol=1e-5)
    with checked_session(proto) as session:
        np.testing.assert_allclose(session.run(None, feeds)[0], exact, atol=1e-5)
        x[:, 3] = np.inf
        is_nan = np.isnan(session.run(None, feeds)[0])
        assert (is_nan if operator == "LayerNormalization" else is_nan[:, 3]).all()
