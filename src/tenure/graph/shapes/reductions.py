"""Shape rules for reductions, normalisations and softmax."""

import onnx_ir as ir

from tenure.core.sizes import Shape
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import DependsOnData, about, fixed_argument, operands, shape
from tenure.graph.shapes.elementwise import with_parameters
from tenure.graph.shapes.rule import axis_of, distinct_axes, input_shape, rule, with_axis
from tenure.graph.traits import REDUCTIONS


@rule("Softmax", "LogSoftmax", "LpNormalization", "tenure::Normalize")
def along_axis(node: ir.Node, sizes: Assumptions) -> Shape:
    axis_of(node)
    return input_shape(node)


@rule("LayerNormalization", "RMSNormalization")
def layer_normalization(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    x, axis = input_shape(node), axis_of(node)
    with_parameters(node, sizes)
    return [x, *[(*x[:axis], *[1] * (len(x) - axis))] * (len(node.outputs) - 1)]


@rule("BatchNormalization", "InstanceNormalization")
def channel_normalization(node: ir.Node, sizes: Assumptions) -> Shape:
    x, *parameters = map(shape, operands(node))
    if len(node.outputs) > 1 or len(x) < 2 or any(len(p) != 1 for p in parameters):
        raise DependsOnData
    for (count,) in parameters:
        sizes.require_equal(count, x[1], "it has ", count, " parameters for an input of shape ", x)
    return x


@rule("GroupNormalization")
def group_normalization(node: ir.Node, sizes: Assumptions) -> Shape:
    x, *parameters = map(shape, operands(node))
    groups = about(node).attributes["num_groups"]
    if len(x) < 2 or groups < 1 or any(len(p) != 1 for p in parameters):
        raise DependsOnData
    sizes.require_zero(x[1] % groups, f"{groups} groups do not divide the channels of ", x)
    for (count,) in parameters:
        wanted = x[1] if about(node).opset >= 21 else groups
        sizes.require_equal(count, wanted, "it has ", count, " parameters, but needs ", wanted)
    return x


@rule("LRN")
def local_response(node: ir.Node, sizes: Assumptions) -> Shape:
    if len(input_shape(node)) < 2 or about(node).attributes["size"] < 1:
        raise DependsOnData
    return input_shape(node)


@rule("ArgMax", "ArgMin")
def search(node: ir.Node, sizes: Assumptions) -> Shape:
    x, axis = input_shape(node), axis_of(node)
    sizes.require_at_least(x[axis], 1, f"axis {axis} of shape ", x, " has no element to choose")
    return with_axis(x, axis, *[1] * about(node).attributes["keepdims"])


@rule(*REDUCTIONS, "GlobalAveragePool", "GlobalMaxPool")
def reduction(node: ir.Node, sizes: Assumptions) -> Shape:
    x, attributes = input_shape(node), about(node).attributes
    if node.op_type.startswith("Global"):
        axes = tuple(range(2, len(x)))
    elif listed := fixed_argument(node, "axes", 1):
        axes = distinct_axes(listed, len(x) or 1)[: len(x)]  # a scalar counts as a vector
    else:
        axes = () if attributes.get("noop_with_empty_axes") else tuple(range(len(x)))
    about(node).geometry.axes = tuple(sorted(axes))
    keep = attributes.get("keepdims", 1)
    return tuple(1 if a in axes else n for a, n in enumerate(x) if keep or a not in axes)
