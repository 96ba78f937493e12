"""Recognises a decomposed log-softmax."""

import onnx_ir as ir

from tenure.graph.facts import about, operands, produced_by
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Declined, Outcome, rewrite


@rewrite("Sub")
def recognise_log_softmax(node: ir.Node, patch: Patch) -> Outcome:
    """Match s - log(sum(exp(s))) with s = x - max(x). Results near zero gain precision."""
    shifted, normaliser = operands(node)
    logarithm, shift = produced_by("Log", normaliser), produced_by("Sub", shifted)
    total = logarithm and produced_by("ReduceSum", logarithm.inputs[0])
    weights = total and produced_by("Exp", total.inputs[0])
    peak = shift and produced_by("ReduceMax", shift.inputs[1])
    if not (shift and total and weights and peak):
        return None
    x, axes = operands(shift)[0], about(total).geometry.axes
    if weights.inputs[0] is not shifted or peak.inputs[0] is not x:
        return None
    if len(axes) != 1 or about(peak).geometry.axes != axes:
        return Declined("its reductions are not along one and the same axis")
    if not (about(peak).attributes["keepdims"] and about(total).attributes["keepdims"]):
        return Declined("its operands broadcast in another way")
    return patch.op("LogSoftmax", x, axis=axes[0])
