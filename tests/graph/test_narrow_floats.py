import ml_dtypes
import numpy as np
import pytest

from tests.support import check, checked_session, model, normal
from tests.units import UNITS_BY_COST

NARROW = {"float16": (np.float16, 10), "bfloat16": (ml_dtypes.bfloat16, 16)}


@pytest.mark.parametrize("unit", UNITS_BY_COST)
@pytest.mark.parametrize("name", NARROW)
def test_casts_are_exact_for_every_number_and_every_tie(name, unit):
    dtype, code = NARROW[name]
    every = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate([wide, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties)])
        x = np.append(x, np.float32([65519.996, 65520, 3.4e38, 1e-45]))
        expected = x.astype(dtype)
    proto = model(f"""({name}[n] a, float[m] x) => (float[n] b, {name}[m] y) {{
        b = Cast<to=1>(a)
        y = Cast<to={code}>(x)
    }}""")
    with checked_session(proto, unit) as session:
        b, y = session.run(None, {"a": every, "x": x})
        assert {step.kind for step in session.plan} == {"native"}
    for got, wanted in ((b, wide), (y.astype(np.float32), expected.astype(np.float32))):
        np.testing.assert_array_equal(got, wanted)
        np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("name", NARROW)
def test_a_network_runs_on_the_float32_kernels(name):
    rng, (dtype, _) = np.random.default_rng(0), NARROW[name]
    weights = {"table": (50, 24), "w": (24, 40), "bias": (40,), "gain": (40,)}
    weights = {key: normal(rng, *shape).astype(dtype) for key, shape in weights.items()}
    text = f"""(int64[n] ids) => ({name}[n, 40] y) {{
        x = Gather(table, ids)
        product = MatMul(x, w)
        biased = Add(product, bias)
        y = LayerNormalization(biased, gain)
    }}"""
    ids = rng.integers(0, 50, 7)
    with checked_session(model(text, **weights)) as session:
        (y,) = session.run(None, {"ids": ids})
        actions = [step.action for step in session.plan]
    assert actions == ["gather", "elementwise", "matmul", "normalize", "elementwise"]
    table, w, bias, gain = (array.astype(np.float64) for array in weights.values())
    z = table[ids] @ w + bias
    exact = (z - z.mean(1, keepdims=True)) / np.sqrt(z.var(1, keepdims=True) + 1e-5) * gain
    assert y.dtype == dtype
    np.testing.assert_allclose(y.astype(np.float64), exact, rtol=float(ml_dtypes.finfo(dtype).eps))


def test_a_cast_in_the_graph_still_rounds():
    proto = model("""(float[n] x) => (float[n] there_and_back, float[n] squared, bool[n] huge) {
        half = Cast<to=10>(x)
        there_and_back = Cast<to=1>(half)
        square = Mul(half, half)
        squared = Cast<to=1>(square)
        huge = IsInf(square)
    }""")
    check(proto, {"x": np.float32([1.0001, 1.2345, 300, 7e4, 1e-7])})
