"""Older versions of operators, which ONNX itself has since corrected."""

import onnx_ir as ir

from tenure.graph.definitions.table import Results, defines
from tenure.graph.facts import about, operands
from tenure.graph.patch import Patch


@defines("MeanVarianceNormalization")
def centre_before_squaring(node: ir.Node, patch: Patch) -> Results:
    """Before opset 29 the variance is E[x²] - E[x]², of which a large mean leaves no digit."""
    if about(node).opset >= 29 or not about(node).attributes.get("axes"):
        return None
    return [patch.op(node.op_type, *operands(node), **about(node).attributes)]


@defines("GroupNormalization")
def normalize_groups_as_instances(node: ir.Node, patch: Patch) -> Results:
    """Opset 18 has parameters for each group. ONNX's inference refuses it as deprecated."""
    attributes = about(node).attributes
    if (
        not 18 <= about(node).opset < 21
        or len(operands(node)) != 3
        or "num_groups" not in attributes
    ):
        return None
    x, scale, bias = operands(node)
    groups = patch.op("Reshape", x, patch.sizes([0, attributes["num_groups"], -1]))
    result = patch.op("InstanceNormalization", groups, scale, bias, epsilon=attributes["epsilon"])
    return [patch.op("Reshape", result, patch.op("Shape", x))]
