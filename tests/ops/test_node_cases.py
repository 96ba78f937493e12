"""The reference operators against the test cases of the ONNX standard."""

import pytest

from tests.ops.cases import assert_matches, node_cases
from tests.ops.oracle import evaluate


@pytest.mark.parametrize("case", node_cases(), ids=lambda case: case.name)
def test_node_case(case):
    for feeds, expected in case.data_sets:
        assert_matches(case, evaluate(case.model, feeds), expected)
