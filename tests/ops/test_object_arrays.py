"""Shape arithmetic moves arrays of symbolic sizes with the ordinary operators."""

import numpy as np
import pytest

from tenure import ops
from tests.ops.single import NEWEST, i64

ROWS, COLUMNS = object(), object()
SIZES, SIZE = np.array([ROWS, COLUMNS]), np.array(ROWS)


@pytest.mark.parametrize(
    ("name", "inputs", "attributes", "expected"),
    [
        ("Gather", [SIZES, i64(-1)], {}, COLUMNS),
        ("Slice", [SIZES, i64([1]), i64([2])], {}, [COLUMNS]),
        ("Slice", [SIZE, i64([]), i64([])], {}, ROWS),
        ("Concat", [i64([3]), SIZES], {"axis": 0}, [3, ROWS, COLUMNS]),
        ("Squeeze", [SIZES[:1]], {}, ROWS),
        ("Unsqueeze", [SIZE, i64([0])], {}, [ROWS]),
        ("Reshape", [SIZES[:1], i64([])], {}, ROWS),
        ("Flatten", [SIZE], {"axis": 0}, [[ROWS]]),
        ("Expand", [SIZE, i64([2])], {}, [ROWS, ROWS]),
        ("Transpose", [SIZE], {}, ROWS),
        ("Split", [SIZES, i64([2])], {}, [ROWS, COLUMNS]),
        ("Identity", [SIZE], {}, ROWS),
        ("Tile", [SIZE, i64([])], {}, ROWS),
    ],
)
def test_objects_pass_through(name, inputs, attributes, expected):
    (result,) = ops.find("", name, NEWEST)(inputs, attributes, 1)
    assert isinstance(result, np.ndarray)
    assert result.tolist() == expected
