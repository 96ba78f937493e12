"""Integer products are exact on every vector unit, whichever instructions they get."""

import numpy as np
import pytest
from hypothesis import strategies as st

from tests.support import UNITS, check, model, normal

BYTES = st.sampled_from([np.uint8, np.int8])
# Each leads to other instructions, or to other corrections.
WEIGHTS = st.sampled_from(["seven bits", "symmetric", "any", "any by filter", "fed"])
UNITS_BY_COST = [
    u if u in ("avx2", "avx512") else pytest.param(u, marks=pytest.mark.full) for u in UNITS
]


def codes(rng, dtype, *shape):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("unit", UNITS_BY_COST)
def test_dynamic_quantization(unit):
    rng = np.random.default_rng(0)
    proto = model(
        """(float[M, N] x) => (q, scale, zero) {
            t = Transpose(x)  q, scale, zero = DynamicQuantizeLinear(t)
        }"""
    )
    x = normal(rng, 3, 7001)
    odd = [np.float32([[1, number, -2]]) for number in (np.nan, -np.nan, np.inf, -np.inf, 3e38)]
    arrays = [x, abs(x), -abs(x), 0 * x, x[:0], x[:1, :1], 1e-42 * x, *odd]
    kernels = check(proto, *({"x": array} for array in arrays), unit=unit)
    assert kernels[:2] == ["find_range", "quantize_dynamically"]
