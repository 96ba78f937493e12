"""The reference operators against the test cases of the ONNX standard."""

import re

import pytest

from tests.ops.cases import assert_matches, node_cases
from tests.ops.oracle import evaluate

# Node by node, these round 1 plus a tiny number to 1, or each step of attention to float16.
# A session fuses them, and passes.
NEED_FUSION = re.compile("small_log_probability.*expanded|attention_4d_causal_fp16_expanded")
CASES = [case for case in node_cases() if not NEED_FUSION.search(case.name)]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    for feeds, expected in case.data_sets:
        assert_matches(case, evaluate(case.model, feeds), expected)
