"""Shape rules for the operators that exchange data with peers."""

import onnx_ir as ir

from tenure.core.sizes import Shape
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import about
from tenure.graph.shapes.rule import axes_of, input_shape, rule, with_axis
from tenure.plan.collectives import Kind

COLLECTIVES = {
    "com.microsoft::AllReduce": Kind.ALL_REDUCE,
    "com.microsoft::AllGather": Kind.ALL_GATHER,
    "com.microsoft::AllToAll": Kind.ALL_TO_ALL,
}


@rule("com.microsoft::AllGather")
def all_gather(node: ir.Node, sizes: Assumptions) -> Shape:
    x, attributes = input_shape(node), about(node).attributes
    (axis,) = axes_of([attributes.get("axis", 0)], len(x))
    return with_axis(x, axis, x[axis] * attributes.get("group_size", 1))
