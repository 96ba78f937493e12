"""Repairs of valid nodes that ONNX's function body or inference, or widening, would get wrong."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from tenure.core.dtypes import CODES, FLOAT32, FLOAT64, INT32, INT64, NARROW_FLOATS, DType
from tenure.graph.definitions.table import Results, defines
from tenure.graph.facts import about, dtype, facts, operand, operands
from tenure.graph.patch import Patch
from tenure.ops.precision import finite_extremes

_FLOATS = {FLOAT32, FLOAT64, *NARROW_FLOATS}


@defines("MeanVarianceNormalization")
def centre_before_squaring(node: ir.Node, patch: Patch) -> Results:
    """Use opset 29's form. The older E[x²] - E[x]² loses every digit to a large mean."""
    if about(node).opset >= 29 or not about(node).attributes.get("axes"):
        return None
    return [patch.op(node.op_type, *operands(node), **about(node).attributes)]


@defines("GroupNormalization")
def normalize_groups_as_instances(node: ir.Node, patch: Patch) -> Results:
    """Decompose opset 18's per-group form, which ONNX's inference refuses as deprecated."""
    attributes = about(node).attributes
    if not 18 <= about(node).opset < 21:
        return None
    x, scale, bias = operands(node)
    groups = patch.op("Reshape", x, patch.sizes([0, attributes["num_groups"], -1]))
    result = patch.op("InstanceNormalization", groups, scale, bias, epsilon=attributes["epsilon"])
    return [patch.op("Reshape", result, patch.op("Shape", x))]


@defines("Shrink")
def shrink_by_unrounded_amounts(node: ir.Node, patch: Patch) -> Results:
    """Shrink without casting `lambd` and `bias` to the input's type, as the function body does."""
    types = _dtypes(node)
    if types and types[0] in NARROW_FLOATS:
        return _computed_in(FLOAT32, node, patch, results=types)
    if not types or types[0].kind not in "iu":
        return None
    (x,), attributes = operands(node), about(node).attributes
    wide, bias, limit = patch.cast(x, FLOAT64), attributes["bias"], attributes["lambd"]

    def compared(operator: str, number: float) -> ir.Value:
        return patch.op(operator, wide, patch.constant(number, FLOAT64))

    def minus(amount: float) -> ir.Value:
        """x - amount, rounded towards zero. It stays in integers, which float64 cannot all hold."""
        up, down = (
            patch.cast(patch.cast(patch.constant(whole, FLOAT64), INT64), types[0])
            for whole in (np.ceil(amount), np.floor(amount))
        )
        return patch.op("Sub", x, patch.op("Where", compared("Greater", amount), up, down))

    rest = patch.op("Where", compared("Greater", limit), minus(bias), patch.constant(0, types[0]))
    return [patch.op("Where", compared("Less", -limit), minus(-bias), rest)]


@defines("Clip")
def clip_to_a_narrow_range(node: ir.Node, patch: Patch) -> Results:
    """Make omitted bounds the narrow type's finite limits, so that widening keeps them."""
    types = _dtypes(node)
    if not types or types[0] not in NARROW_FLOATS or about(node).opset < 6:
        return None
    if about(node).opset < 11:
        limits = [patch.constant(about(node).attributes[end], FLOAT32) for end in ("min", "max")]
        return [patch.op("Clip", operands(node)[0], *(patch.cast(n, types[0]) for n in limits))]
    if len(types) >= 3:
        return None
    low, high = (patch.constant(limit, types[0]) for limit in finite_extremes(types[0]))
    return patch.like_root([node.inputs[0], operand(node, 1) or low, operand(node, 2) or high])


@defines("Cast")
def keep_the_digits_of_a_narrow_float(node: ir.Node, patch: Patch) -> Results:
    """Drop a narrow float's cast to its own type. Bodies have many, and each would round."""
    types, to = _dtypes(node), about(node).attributes["to"]
    return operands(node) if types and types[0] in NARROW_FLOATS and to == CODES[types[0]] else None


@defines("CenterCropPad")
def crop_to_int32_shape(node: ir.Node, patch: Patch) -> Results:
    if _dtypes(node)[1:] != [INT32]:
        return None
    x, shape = operands(node)
    return patch.like_root([x, patch.cast(shape, INT64)])


@defines("SoftmaxCrossEntropyLoss")
def cross_entropy_of_narrow_floats(node: ir.Node, patch: Patch) -> Results:
    """Compute in float32: the body's loss lacks bfloat16, and a float16 sum may overflow."""
    types = _dtypes(node)
    if not types or types[0] not in NARROW_FLOATS:
        return None
    return _computed_in(FLOAT32, node, patch, results=[types[0]] * 2)


@defines("Attention")
def attend_to_values_of_another_type(node: ir.Node, patch: Patch) -> Results:
    types = _dtypes(node)
    if not types or types[0] == types[2] or not {types[0], types[2]} <= _FLOATS:
        return None
    working = FLOAT64 if FLOAT64 in types else FLOAT32
    return _computed_in(working, node, patch, results=[types[0], types[0], types[2], types[0]])


@defines("RotaryEmbedding")
def refuse_negative_positions(node: ir.Node, patch: Patch) -> Results:
    """Check the positions. The body's Gather would count negative ones from the cache's end."""
    if about(node).added or about(node).opset < 23 or _dtypes(node)[3:] != [INT64]:
        return None
    x, cosines, sines, positions = operands(node)
    length = patch.op("Squeeze", patch.op("Shape", cosines, end=1))
    checked = patch.op("tenure::CheckIndices", positions, length, name="position_ids")
    return patch.like_root([x, cosines, sines, checked])


def _computed_in(working: DType, node: ir.Node, patch: Patch, results: Sequence[DType]) -> Results:
    inputs = [patch.cast(x, working) if x and dtype(x) in _FLOATS else x for x in node.inputs]
    return [patch.cast(y, to) for y, to in zip(patch.like_root(inputs), results, strict=False)]


def _dtypes(node: ir.Node) -> list[DType]:
    """The operands' dtypes, or none if any is not a tensor, which inference then reports."""
    types = [facts(value).dtype for value in operands(node)]
    tensors = [type_ for type_ in types if type_ is not None]
    return tensors if len(tensors) == len(types) else []
