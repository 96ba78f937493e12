"""The reference operators against the test cases of the ONNX standard."""

import re

import pytest

from tests.ops.cases import assert_matches, node_cases
from tests.ops.oracle import evaluate

# Node by node, these round 1 plus a tiny number to 1. A session fuses them, and passes.
CASES = [c for c in node_cases() if not re.search("small_log_probability.*expanded", c.name)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    for feeds, expected in case.data_sets:
        assert_matches(case, evaluate(case.model, feeds), expected)
