"""Operators that compare positions, spelled with a range. All are exact."""

import onnx_ir as ir

from tenure.core.dtypes import CODES, INT64
from tenure.core.sizes import Size, bounds
from tenure.graph.facts import about, dtype, operand, operands, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Outcome, Purpose, rewrite

_MOST_SCANNED = 128  # along a short axis, one pass with a lane for each result is quicker


@rewrite("ArgMax", "ArgMin", purpose=Purpose.EXPAND)
def expand_search(node: ir.Node, patch: Patch) -> Outcome:
    """The first or last position that holds the extreme. NaN is more extreme than any number."""
    (x,), axis, attributes = operands(node), about(node).geometry, about(node).attributes
    if not _is_plain(x) or bounds(shape(x)[axis])[1] <= _MOST_SCANNED:
        return None
    axes, last = patch.sizes([axis]), attributes.get("select_last_index")
    found = patch.op("Equal", x, patch.op(node.op_type.replace("Arg", "Reduce"), x, axes))
    if dtype(x).kind == "f":
        found = patch.op("Or", found, patch.op("IsNaN", x))
    positions = _positions(patch, shape(x)[axis], len(shape(x)) - 1 - axis)
    chosen = patch.op("Where", found, positions, patch.constant(-1 if last else 2**62, INT64))
    reduction = "ReduceMax" if last else "ReduceMin"
    return patch.op(reduction, chosen, axes, keepdims=attributes["keepdims"])


@rewrite("Trilu", purpose=Purpose.EXPAND)
def expand_triangle(node: ir.Node, patch: Patch) -> Outcome:
    x, diagonal = operands(node)[0], operand(node, 1)
    if not _is_plain(x):
        return None
    rows, columns = shape(x)[-2:]
    offsets = patch.op("Sub", _positions(patch, columns, 0), _positions(patch, rows, 1))
    comparison = "GreaterOrEqual" if about(node).attributes["upper"] else "LessOrEqual"
    kept = patch.op(comparison, offsets, diagonal or patch.constant(0, INT64))
    return patch.op("Where", kept, x, patch.constant(0, dtype(x)))


@rewrite("OneHot", purpose=Purpose.EXPAND)
def expand_one_hot(node: ir.Node, patch: Patch) -> Outcome:
    indices, _, values = operands(node)
    if dtype(indices).kind != "i" or not _is_plain(values):
        return None
    result, axis = shape(node.outputs[0]), about(node).geometry
    indices = patch.op("Cast", patch.op("Unsqueeze", indices, patch.sizes([axis])), to=CODES[INT64])
    if about(node).opset >= 11:
        negative = patch.op("Less", indices, patch.constant(0, INT64))
        wrapped = patch.op("Add", indices, patch.sizes([result[axis]]))
        indices = patch.op("Where", negative, wrapped, indices)
    hot = patch.op("Equal", indices, _positions(patch, result[axis], len(result) - 1 - axis))
    off, on = patch.many(2, "Split", values, num_outputs=2)
    return patch.op("Where", hot, on, off)


def _is_plain(value: ir.Value) -> bool:
    """For other dtypes the parts would run on NumPy, and slower than the whole."""
    return dtype(value).kind in "biu" or dtype(value).name in ("float32", "float64")


def _positions(patch: Patch, length: Size, later_axes: int) -> ir.Value:
    limits = (patch.reshape(patch.sizes([n]), ()) for n in (0, length, 1))
    return patch.reshape(patch.op("Range", *limits), (length, *[1] * later_axes))
