"""Decomposes ReduceLogSum and ReduceLogSumExp. The results round differently."""

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.graph.facts import about, dtype, operands, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Outcome, Purpose, rewrite


@rewrite("ReduceLogSum", "ReduceLogSumExp", purpose=Purpose.EXPAND)
def expand_logarithm_of_sum(node: ir.Node, patch: Patch) -> Outcome:
    x, axes = operands(node)[0], about(node).geometry.axes
    if dtype(x) != FLOAT32 or not axes:
        return None

    def reduced(operator: str, terms: ir.Value) -> ir.Value:
        return patch.op(operator, terms, patch.sizes(axes))

    if node.op_type == "ReduceLogSum":
        result = patch.op("Log", reduced("ReduceSum", x))
    else:  # shifting by the peak keeps the terms finite, unless the peak itself is not
        peak = reduced("ReduceMax", x)
        shift = patch.op("Where", patch.op("IsInf", peak), patch.constant(0, FLOAT32), peak)
        total = reduced("ReduceSum", patch.op("Exp", patch.op("Sub", x, shift)))
        result = patch.op("Add", patch.op("Log", total), shift)
    return patch.reshape(result, shape(node.outputs[0]))
