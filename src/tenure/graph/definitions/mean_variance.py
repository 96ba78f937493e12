"""An operator whose older function bodies give the wrong answer."""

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
