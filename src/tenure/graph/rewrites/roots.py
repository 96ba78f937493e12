"""Rewrites powers of 0.5 and -0.5 as square roots."""

import math

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.graph.facts import dtype, operands, read_scalar, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Outcome, rewrite


@rewrite("Pow")
def power_as_root(node: ir.Node, patch: Patch) -> Outcome:
    """Take a root that, like the power, is positive at -0 and -inf. Rounds differently."""
    x, exponent = operands(node)
    if dtype(x) != FLOAT32 or shape(x) != shape(node.outputs[0]):
        return None
    if (number := read_scalar(exponent)) not in (0.5, -0.5):
        return None
    lowest = patch.op("Equal", x, patch.constant(-math.inf, FLOAT32))
    root = patch.op("Abs", patch.op("Sqrt", x))
    root = patch.op("Where", lowest, patch.constant(math.inf, FLOAT32), root)
    return root if number == 0.5 else patch.op("Reciprocal", root)
