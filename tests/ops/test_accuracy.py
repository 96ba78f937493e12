"""The accuracy of functions in their tails, against the standard library."""

import math

import numpy as np
import pytest

from tenure.ops import error_function
from tests.ops.single import f32, node


@pytest.mark.parametrize(("dtype", "ulps"), [(np.float32, 1), (np.float64, 8)])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_function_holds_its_stated_error(name, dtype, ulps):
    everywhere = np.random.default_rng(0).uniform(-6, 26, 50_000)
    x = np.concatenate([everywhere, np.geomspace(1e-37, 1, 5000)]).astype(dtype)
    expected = np.array([getattr(math, name)(value) for value in x], dtype)
    np.testing.assert_array_max_ulp(getattr(error_function, name)(x), expected, ulps)


def logistic(x):
    return 1 / (1 + math.exp(-x))


def gelu_tanh(x):
    return x * logistic(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


@pytest.mark.parametrize(
    ("name", "attributes", "exact", "reach"),
    [
        ("Sigmoid", {}, logistic, 85),
        ("Swish", {}, lambda x: x * logistic(x), 85),
        ("Softplus", {}, lambda x: math.log1p(math.exp(x)), 85),
        ("Mish", {}, lambda x: x * math.tanh(math.log1p(math.exp(x))), 85),
        ("Elu", {}, lambda x: math.expm1(x) if x < 0 else x, 1e-6),
        ("Gelu", {}, lambda x: x * math.erfc(-x / math.sqrt(2)) / 2, 12),
        ("Gelu", {"approximate": "tanh"}, gelu_tanh, 9),
    ],
)
def test_activation_keeps_its_tails(name, attributes, exact, reach):
    x = f32(np.linspace(-reach, reach, 1001))
    expected = f32([exact(float(value)) for value in x])
    np.testing.assert_array_max_ulp(node(name, x, **attributes).run(), expected, 8)


def test_sum_along_a_strided_axis_does_not_drift():
    tenths = np.full((100_000, 2), 0.1, np.float32)
    np.testing.assert_array_equal(node("ReduceSum", tenths, [0]).run(), f32([[10_000, 10_000]]))
