"""The standard's quantised operators. Their scales and zero points decide no shape."""

import onnx_ir as ir

from tenure.core.sizes import Shape
from tenure.graph.assumptions import Assumptions, Violation
from tenure.graph.facts import DependsOnData, about
from tenure.graph.shapes.elementwise import with_parameters
from tenure.graph.shapes.products import matrix_product
from tenure.graph.shapes.rule import input_shape, rule
from tenure.graph.shapes.windows import window_counts

rule("tenure::Encode", "tenure::Decode")(with_parameters)


@rule("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")
def quantization(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    return [input_shape(node), (), ()][: len(node.outputs)]


@rule("MatMulInteger", "QLinearMatMul")
def integer_matmul(node: ir.Node, sizes: Assumptions) -> Shape:
    return matrix_product(sizes, input_shape(node), _weights_shape(node))


@rule("ConvInteger", "QLinearConv", "tenure::ConvOfCodes")
def integer_convolution(node: ir.Node, sizes: Assumptions) -> Shape:
    x, weights = input_shape(node), _weights_shape(node)
    kernel = tuple(n for n in weights[2:] if isinstance(n, int))
    if not kernel or not len(kernel) + 2 == len(x) == len(weights):
        raise DependsOnData
    if about(node).attributes.get("kernel_shape", kernel) != kernel:
        raise DependsOnData
    groups = about(node).attributes["group"]
    failure = "an input of shape ", x, " does not suit weights of ", weights, f" (group={groups})"
    if groups < 1:
        raise Violation(*failure)
    sizes.require_equal(x[1], weights[1] * groups, *failure)
    sizes.require_zero(weights[0] % groups, *failure)
    windows = window_counts(node, sizes, kernel)
    for count in windows:
        sizes.require_at_least(count, 1, "its window does not fit an input of shape ", x)
    return (x[0], weights[0], *windows)


def _weights_shape(node: ir.Node) -> Shape:
    return input_shape(node, 3 if node.op_type.startswith("QLinear") else 1)
