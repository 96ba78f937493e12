"""ONNX's own cases for `ai.onnx.ml`, on the reference operators and in sessions."""

import numpy as np
from onnx.backend.test.case import node as generators
from onnx.backend.test.case.node import ai_onnx_ml
from onnx.backend.test.case.utils import import_recursive

from tests.ops.oracle import evaluate
from tests.support import checked_session


def test_node_cases():
    import_recursive(ai_onnx_ml)
    cases = [case for case in generators._NodeTestCases if "ai_onnx_ml" in case.name]
    assert len(cases) >= 8
    for case in cases:
        ((inputs, (expected,)),) = case.data_sets
        feeds = dict(zip((value.name for value in case.model.graph.input), inputs, strict=True))
        with checked_session(case.model) as session:
            for (actual,) in (evaluate(case.model, feeds), session.run(None, feeds)):
                np.testing.assert_array_equal(actual, expected, case.name, strict=True)
