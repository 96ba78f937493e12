"""Checks in classical models that guards have taken over."""

import onnx_ir as ir

from tenure.graph.facts import about, operands, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Outcome, Purpose, rewrite


@rewrite("tenure::Features", purpose=Purpose.EXPAND)
def expand_features(node: ir.Node, patch: Patch) -> Outcome:
    """Exact. The shape rule has required enough features."""
    (x,), result = operands(node), shape(node.outputs[0])
    if about(node).attributes.get("spare"):
        x = patch.op("Slice", x, *(patch.sizes([n]) for n in (0, result[-1], -1)))
    return x if len(shape(x)) == len(result) else patch.reshape(x, result)
