"""Convolution and pooling."""

from collections.abc import Sequence

import onnx_ir as ir

from tenure.core.sizes import (
    Shape,
)
from tenure.graph.assumptions import Assumptions, Violation
from tenure.graph.facts import (
    DependsOnData,
    about,
    operands,
    shape,
)
from tenure.graph.shapes.rule import input_shape, rule
from tenure.ops.windows import slides


def _windows(node: ir.Node, sizes: Assumptions, kernel: Sequence[int]) -> Shape:
    x, attributes = input_shape(node), about(node).attributes
    names = ("strides", "dilations", "pads", "auto_pad", "ceil_mode")
    try:
        axes = slides(x[2:], kernel, **{n: attributes[n] for n in names if n in attributes})
    except ValueError as error:
        raise Violation(f"{error}, for an input of shape ", x) from None
    about(node).geometry = axes
    fewest = 1 if node.op_type == "Conv" else 0
    for axis in axes:
        sizes.require_at_least(
            axis.windows, fewest, "its window does not fit an input of shape ", x
        )
    return tuple(axis.windows for axis in axes)


@rule("Conv")
def convolution(node: ir.Node, sizes: Assumptions) -> Shape:
    x, weights, *biases = map(shape, operands(node))
    attributes = about(node).attributes
    kernel, groups = tuple(n for n in weights[2:] if isinstance(n, int)), attributes["group"]
    failure = "an input of shape ", x, " does not suit weights of ", weights, f" (group={groups})"
    if len(x) != len(weights) or len(x) < 3 or groups < 1:
        raise Violation(*failure)
    if len(kernel) != len(x) - 2:
        raise DependsOnData
    if attributes.get("kernel_shape", kernel) != kernel:
        raise Violation(
            f"kernel_shape={attributes['kernel_shape']} contradicts weights of ", weights
        )
    sizes.require_equal(x[1], weights[1] * groups, *failure)
    sizes.require_zero(weights[0] % groups, *failure)
    for bias in biases:
        failure = "a bias of shape ", bias, " does not suit weights of ", weights, ""
        sizes.require_zero(len(bias) - 1, *failure)
        sizes.require_equal(bias[0], weights[0], *failure)
    return (x[0], weights[0], *_windows(node, sizes, kernel))


@rule("MaxPool", "AveragePool")
def pooling(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    windows = _windows(node, sizes, about(node).attributes["kernel_shape"])
    return [(*input_shape(node)[:2], *windows)] * len(node.outputs)
