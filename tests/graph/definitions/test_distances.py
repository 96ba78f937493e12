"""The Scan of nearest-neighbour models, and near misses of it."""

import numpy as np
import pytest

from tests.support import actions, checked_session, model, whole

SQUARES = "d = Sub(s, row)  r = ReduceSumSquare<keepdims = 0>(d, axes)"


def scan(stored, body=SQUARES, state="Identity(s)", attributes="", axis=1):
    return model(
        f"""(float[N, 5] x) => (last, y) {{
            last, y = Scan<num_scan_inputs = 1{attributes}, body = g(s, row) => (next, out) {{
                next = {state}  {body}  out = Identity(r)
            }}>(x, stored)
        }}""",
        stored=stored,
        axes=[axis],
    )


@pytest.mark.parametrize(
    ("changes", "expected", "is_replaced"),
    [
        ({}, lambda x, rows: [np.square(x - row).sum(1) for row in rows], True),
        (
            {"body": "d = Sub(row, s)  a = Abs(d)  r = ReduceSum<keepdims = 0>(a, axes)"},
            lambda x, rows: [abs(x - row).sum(1) for row in rows],
            True,
        ),
        ({"axis": 0}, lambda x, rows: [np.square(x - row).sum(0) for row in rows], False),
        (
            {"body": "d = Sub(s, row)  r = ReduceSumSquare(d, axes)"},
            lambda x, rows: [np.square(x - row).sum(1, keepdims=True) for row in rows],
            False,
        ),
        (
            {"body": "d = Sub(s, row)  a = Abs(d)  r = ReduceSum<keepdims = 0>(d, axes)"},
            lambda x, rows: [(x - row).sum(1) for row in rows],
            False,
        ),
        (
            {"state": "Neg(s)"},
            lambda x, rows: [np.square(x * (-1) ** n - row).sum(1) for n, row in enumerate(rows)],
            False,
        ),
        (
            {"attributes": ", scan_input_directions = [1]"},
            lambda x, rows: [np.square(x - row).sum(1) for row in rows[::-1]],
            False,
        ),
    ],
)
def test_distances(changes, expected, is_replaced):
    rng = np.random.default_rng(0)
    stored = whole(rng, 38, 5)
    with checked_session(scan(stored, **changes)) as session:
        for x in (whole(rng, 1, 5), whole(rng, 7, 5)):
            last, y = session.run(None, {"x": x})
            np.testing.assert_array_equal(last, x, strict=True)
            np.testing.assert_array_equal(y, np.stack(expected(x, stored)), strict=True)
        assert any("Scan" in action for action in actions(session)) != is_replaced
