import operator

import numpy as np
import pytest

from tenure.core.dtypes import FLOAT32
from tenure.jit.language import Routine, Span, across_lanes, lanes, spans, transpose
from tenure.jit.target import VECTOR_UNITS, describe, host
from tenure.runtime.guard_pages import guarded_copy
from tests.jit.calling import call

TARGETS = pytest.mark.parametrize(
    "target", [host().shaped_like(unit) for unit in VECTOR_UNITS], ids=VECTOR_UNITS
)


@TARGETS
@pytest.mark.parametrize("dtype", ["f4", "i8", "u1", "?"])
@pytest.mark.parametrize("stride", [1, 3])
def test_tails_touch_nothing_beyond_the_end(target, dtype, stride):
    @Routine
    def copy(out, x, count):
        for span in spans(count):
            out.store(span, x.load(span, stride), stride)

    for count in range(1, 2 * target.lanes + 2):
        x = guarded_copy(np.arange(1, (count - 1) * stride + 2).astype(dtype))
        out, expected = guarded_copy(np.zeros_like(x)), np.zeros_like(x)
        expected[::stride] = x[::stride]
        call(copy, out, x, count, target=target)
        np.testing.assert_array_equal(out, expected)


@TARGETS
def test_transposing_and_summing_lanes(target):
    @Routine
    def flip(out, totals, x):
        rows = [Span(row * lanes()) for row in range(lanes())]
        for number, vector in enumerate(transpose([x.load(row) for row in rows])):
            out.store(rows[number], vector)
            totals[number] = across_lanes(operator.add, vector).lane(0)

    x = np.arange(target.lanes**2, dtype=np.float32).reshape(target.lanes, -1)
    out, totals = np.empty_like(x), np.empty(target.lanes, np.float32)
    call(flip, out, totals, x, target=target)
    np.testing.assert_array_equal(out, x.T)
    np.testing.assert_array_equal(totals, x.sum(0))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [(lambda x, n: x[0] + n, "different dtypes"), (lambda x, n: n or 1, "use `when`")],
)
def test_mistakes_are_caught_while_tracing(mistake, message):
    with pytest.raises(TypeError, match=message):
        Routine(mistake).compile((FLOAT32, None), host())


@pytest.mark.parametrize(
    ("triple", "features", "shape"),
    [
        ("x86_64-linux", "+sse2,-avx,-avx512f", (4, 16)),
        ("x86_64-linux", "+avx,+avx2,+fma,-avx512f", (8, 16)),
        ("x86_64-linux", "+avx,+avx2,+avx512f", (16, 32)),
        ("arm64-apple-darwin", "", (4, 32)),
    ],
)
def test_vectors_follow_the_features(triple, features, shape):
    target = describe(triple, "generic", features)
    assert (target.lanes, target.registers) == shape
