"""The reasons to refuse a node that several providers share."""

import onnx_ir as ir

from tenure.graph.facts import about, operand, shape


def pad_refusal(node: ir.Node) -> str | None:
    if not about(node).geometry.padding.borders_fit:
        return "a border is wider than what it repeats"
    fill = operand(node, 2)
    return None if fill is None or shape(fill) in ((), (1,)) else "its fill is not one value"
