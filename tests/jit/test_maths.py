"""Each function against the error that its docstring states."""

import math
import re

import numpy as np
import pytest

from tenure.jit import maths
from tenure.jit.language import Routine, spans
from tests.jit.calling import call

SMALLEST_NORMAL = 2.0**-126


@Routine
def apply(out, x, count, *, function):
    for span in spans(count):
        out.store(span, function(x.load(span)))


def evaluate(function, x):
    out = np.empty_like(x)
    call(apply, out, x, x.size, function=function)
    return out


def sample():
    """Every magnitude, the ranges where the functions bend, and all that is special."""
    rng = np.random.default_rng(0)
    any_bits = rng.integers(0, 2**32, 200_000, np.uint32).view(np.float32)
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 0.625, 88.72, 88.73, -103.9, 1e-45]
    parts = [
        any_bits[~np.isnan(any_bits)],
        rng.uniform(-110, 110, 100_000),
        rng.normal(0, 2, 300_000),
    ]
    return np.concatenate([*parts, special]).astype(np.float32)


EXACT = {
    maths.exp: np.exp,
    maths.decay: np.exp,
    maths.log: np.log,
    maths.log1p: np.log1p,
    maths.softplus: lambda x: np.logaddexp(0, x),
    maths.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    maths.tanh: np.tanh,
    maths.erf: np.vectorize(math.erf),
}


@pytest.mark.parametrize("function", EXACT, ids=lambda function: function.__name__)
def test_the_stated_error_holds(function):
    stated = int(re.search(r"(\d+) ULP", function.__doc__)[1])
    x = sample()
    x = -np.abs(x) if function is maths.decay else x
    x = np.abs(x[~np.isinf(x)]) if function is maths.log1p else x
    actual = evaluate(function, x)
    with np.errstate(all="ignore"):
        exact = EXACT[function](x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    flushed = "smallest normal" in function.__doc__ and np.abs(exact) < 1.001 * SMALLEST_NORMAL
    assert np.all(np.abs(actual[finite & flushed]) < 1.01 * SMALLEST_NORMAL)
    judged = finite & np.logical_not(flushed)
    errors = np.abs(actual[judged] - exact[judged]) / np.spacing(np.abs(rounded[judged]))
    assert errors.max() <= stated


def test_the_normal_distribution():
    x = sample()
    exact = np.vectorize(math.erfc)(-x.astype(np.float64) / math.sqrt(2)) / 2
    np.testing.assert_allclose(evaluate(maths.normal_cdf, x), exact, rtol=0, atol=4e-7)
