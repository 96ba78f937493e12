"""Recognises layer and RMS normalisation that exporters spell out."""

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.graph.facts import about, dtype, operands, produced_by, read_scalar, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Declined, Outcome, either_way, rewrite, shifted


@rewrite("Div", "Mul")
def recognise_normalization(node: ir.Node, patch: Patch) -> Outcome:
    """d / sqrt(mean(d * d) + epsilon), where d may be x - mean(x). Rounds differently."""
    result = node.outputs[0]
    if dtype(result) != FLOAT32:
        return None
    for deviation, divisor in _as_quotients(node):
        root = produced_by("Sqrt", divisor)
        shift = shifted(operands(root)[0]) if root else None
        mean = produced_by("ReduceMean", shift[0]) if shift else None
        square = produced_by("Mul", mean.inputs[0]) if mean else None
        if not (shift and mean and square) or operands(square) != [deviation, deviation]:
            continue
        axes, rank = about(mean).geometry, len(shape(deviation))
        if not axes or axes != tuple(range(axes[0], rank)):
            return Declined(f"it averages over axes {axes}, which are not the last")
        if not about(mean).attributes["keepdims"] or shape(result) != shape(deviation):
            return Declined("its operands broadcast in another way")
        x = _uncentred(deviation, axes)
        centre = int(x is not deviation)
        return patch.op("tenure::Normalize", x, axis=axes[0], epsilon=shift[1], centre=centre)
    return None


def _as_quotients(node: ir.Node) -> list[tuple[ir.Value, ir.Value]]:
    if node.op_type == "Div":
        dividend, divisor = operands(node)
        return [(dividend, divisor)]
    quotients = []
    for dividend, factor in either_way(node):
        inverse = produced_by("Reciprocal", factor) or produced_by("Div", factor)
        if inverse and (len(inverse.inputs) == 1 or read_scalar(inverse.inputs[0]) == 1):
            quotients.append((dividend, operands(inverse)[-1]))
    return quotients


def _uncentred(deviation: ir.Value, axes: tuple[int, ...]) -> ir.Value:
    difference = produced_by("Sub", deviation)
    mean = difference and produced_by("ReduceMean", difference.inputs[1])
    if difference is None or mean is None or mean.inputs[0] is not difference.inputs[0]:
        return deviation
    same_axes = about(mean).geometry == axes and about(mean).attributes["keepdims"]
    return operands(difference)[0] if same_axes else deviation
