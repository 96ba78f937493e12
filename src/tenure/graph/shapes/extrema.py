"""The position of the largest or smallest element along an axis."""

import onnx_ir as ir

from tenure.core.sizes import Shape
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import about
from tenure.graph.shapes.rule import axis_of, input_shape, rule, with_axis


@rule("ArgMax", "ArgMin")
def search(node: ir.Node, sizes: Assumptions) -> Shape:
    x, axis = input_shape(node), axis_of(node)
    sizes.require_at_least(x[axis], 1, f"axis {axis} of shape ", x, " has no element to choose")
    return with_axis(x, axis, *[1] * about(node).attributes["keepdims"])
