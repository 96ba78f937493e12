"""A tensor that is too large is refused before it is allocated, at load as in a run."""

import tracemalloc

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.support import model

LIMIT = 1 << 20
FEEDS = {"x": np.float32([1]), "c": np.array(True), "n": np.array([0])}
CARRYING = "Loop(many, c, {}) <body = b (int64 i, bool k, v) => (bool k, r) {{ {} }}>".format
CHOOSING = "If(c) <then_branch = a () => (r) {{ r = {} }}, else_branch = b () => (x) {{}}>".format
HUGE = {
    "folded": "y = Range(zero, count, one)",
    "a NumPy step": "s = Add(n, length)  y = ConstantOfShape(s)",
    "a body": f"s = Add(n, length)  y = {CHOOSING('ConstantOfShape(s)')}",
    "a view for a NumPy step": "e = Expand(x, length)  y = Unique(e)",
    "a view for a body": f"e = Expand(x, length)  y = {CHOOSING('ReduceSum(e)')}",
    "a view for a sequence": "e = Expand(x, length)  y = SequenceConstruct(e)",
}
GROWING = {
    "a carried value": f"y = {CARRYING('x', 'r = Concat<axis = 0>(v, v)')}",
    "a carried sequence": "e = SequenceEmpty()  "
    f"y = {CARRYING('e', 't = Expand(x, some)  r = SequenceInsert(v, t)')}",
    "coordinates": "e = Expand(c, deep)  f = Not(e)  t = Xor(e, f)  y = NonZero(t)",
}


def refuse(body, count, limit):
    proto = model(
        f"(float[1] x, bool c, int64[1] n) => (y) {{ {body} }}",
        zero=0,
        one=1,
        count=count,
        length=[count],
        many=1000,
        some=[1 << 14],
        deep=[1] * 9 + [LIMIT // 2],
    )
    with pytest.raises(errors.ResourceExhausted, match="would take"):
        tenure.InferenceSession(proto, memory_limit=limit).run(None, FEEDS)


@pytest.mark.parametrize("case", HUGE | GROWING)
def test_past_the_memory_limit(case):
    refuse(HUGE["folded"], LIMIT, LIMIT)  # so that imports are not measured
    tracemalloc.start()
    try:
        refuse((HUGE | GROWING)[case], 16 * LIMIT, LIMIT)
        assert tracemalloc.get_traced_memory()[1] < 16 * LIMIT
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("case", HUGE)
def test_past_the_machines_memory(case):
    refuse(HUGE[case], 2**50, None)
