"""Decomposes DeformConv into sampling and an ordinary convolution."""

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.graph.facts import about, dtype, operand, operands, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Declined, Outcome, Purpose, rewrite

_SAMPLING = "offset_group", "strides", "dilations", "pads"


@rewrite("DeformConv", purpose=Purpose.EXPAND)
def expand_deformable_convolution(node: ir.Node, patch: Patch) -> Outcome:
    """Lay each window's samples out as a row of an image, and convolve it. Rounds differently."""
    (x, weights, offsets), attributes = operands(node)[:3], about(node).attributes
    result, kernel = shape(node.outputs[0]), [axis.taps for axis in about(node).geometry.slides]
    if dtype(x) != FLOAT32:
        return None
    if not all(patch.assume.at_least(n, 1) for n in (*shape(x)[2:], *result[2:])):
        return Declined("its input or its result has no pixels")
    sampling = {name: attributes[name] for name in _SAMPLING if attributes.get(name)}
    columns = patch.op(
        "tenure::DeformColumns", x, offsets, operand(node, 4), kernel_shape=kernel, **sampling
    )
    rows = patch.reshape(weights, [*shape(weights)[:2], 1, shape(columns)[-1]])
    sums = patch.op("Conv", columns, rows, operand(node, 3), group=attributes["group"])
    return patch.reshape(sums, result)
