"""Removes the checks in classical models that guards already make."""

import onnx_ir as ir

from tenure.graph.facts import about, operands, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Outcome, Purpose, rewrite


@rewrite("tenure::Features", purpose=Purpose.EXPAND)
def expand_features(node: ir.Node, patch: Patch) -> Outcome:
    """Replace Features by a view, since its shape rule has required enough features. Exact."""
    (x,), result = operands(node), shape(node.outputs[0])
    if about(node).attributes.get("spare"):
        x = patch.slice(x, -1, 0, result[-1])
    return x if len(shape(x)) == len(result) else patch.reshape(x, result)
