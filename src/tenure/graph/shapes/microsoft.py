"""Shape rules for the nodes that remain after decomposing onnxruntime's own operators."""

from collections.abc import Mapping

import onnx_ir as ir

from tenure.core.dtypes import UINT8
from tenure.core.sizes import Shape, maximum, product
from tenure.graph.assumptions import Assumptions, Violation
from tenure.graph.facts import DependsOnData, about, dtype, operand, read_sizes, shape
from tenure.graph.shapes.rule import axes_of, input_shape, rule, with_axis
from tenure.ops.low_bit import bnb4_sizes, n_bits_sizes


@rule("tenure::CheckShape")
def check_shape(node: ir.Node, sizes: Assumptions) -> Shape:
    x, found, wanted = input_shape(node), read_sizes(node.inputs[1]), read_sizes(node.inputs[2])
    if found is None or wanted is None:
        raise DependsOnData
    demand, braces, _ = about(node).attributes["demand"].partition("{}")
    for a, b in zip(found, wanted, strict=True):
        sizes.require_equal(a, b, demand, wanted if braces else "", ", but the shape is ", x)
    return x


@rule("tenure::CheckIndices")
def check_indices(node: ir.Node, sizes: Assumptions) -> Shape:
    if not (length := read_sizes(node.inputs[1])):
        raise DependsOnData
    about(node).geometry.length = length[0]
    return input_shape(node)


@rule("tenure::ExtendCache")
def extend_cache(node: ir.Node, sizes: Assumptions) -> Shape:
    past, new, lasts = (input_shape(node, position) for position in range(3))
    if not (known := read_sizes(node.inputs[3])):
        raise DependsOnData
    for a, b in zip((*with_axis(past, 2), *lasts), (*with_axis(new, 2), new[0]), strict=True):
        sizes.require_equal(a, b, "a cache of shape ", past, " does not suit rows of ", new)
    failure = "total_sequence_length is ", known[0], ", but there are ", new[2], " new tokens"
    sizes.require_at_least(known[0], new[2], *failure)
    about(node).geometry.length = known[0]
    return with_axis(past, 2, maximum(past[2], known[0]))


@rule("com.microsoft::MatMulNBits")
def matmul_n_bits(node: ir.Node, sizes: Assumptions) -> Shape:
    given, zero_points = about(node).attributes, operand(node, 3)
    packs_zeros = zero_points is not None and dtype(zero_points) == UINT8
    layout = given["K"], given["N"], given["block_size"], given.get("bits", 4), packs_zeros
    try:
        counts = n_bits_sizes(*layout)
    except ValueError as error:
        raise Violation(str(error)) from None
    return _packed_product(node, sizes, counts | {"bias": given["N"]})


@rule("com.microsoft::MatMulBnb4")
def matmul_bnb4(node: ir.Node, sizes: Assumptions) -> Shape:
    given = about(node).attributes
    return _packed_product(node, sizes, bnb4_sizes(given["K"], given["N"], given["block_size"]))


def _packed_product(node: ir.Node, sizes: Assumptions, counts: Mapping[str, int]) -> Shape:
    """The shape of a low-bit product. `counts` has the element count of each later input."""
    a, depth = input_shape(node), about(node).attributes["K"]
    for value, (name, count) in zip(node.inputs[1:], counts.items(), strict=False):
        if value is not None:
            failure = f"its input {name!r} must have {count} elements, but has shape ", shape(value)
            sizes.require_equal(product(shape(value)), count, *failure)
    sizes.require_equal(
        a[-1] if a else 0, depth, "its input of shape ", a, f" does not suit K={depth}"
    )
    return (*a[:-1], about(node).attributes["N"])


@rule("com.microsoft::GatherBlockQuantized")
def gather_block_quantized(node: ir.Node, sizes: Assumptions) -> Shape:
    data, attributes = input_shape(node), about(node).attributes
    (axis,) = axes_of([attributes.get("gather_axis", 0)], len(data))
    table = operand(node, 0)
    per_byte = 8 // attributes.get("bits", 4) if table and dtype(table) == UINT8 else 1
    return with_axis((*data[:-1], data[-1] * per_byte), axis, *input_shape(node, 1))
