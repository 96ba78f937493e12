"""The shape rule for Einsum."""

import re
from collections import Counter

import onnx_ir as ir

from tenure.core.sizes import Shape, Size
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import DependsOnData, about, operands, shape
from tenure.graph.geometry import Equation
from tenure.graph.shapes.rule import broadcast, rule

_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


@rule("Einsum")
def einsum(node: ir.Node, sizes: Assumptions) -> Shape:
    """Parse the equation. Diagonals and malformed equations go to the reference operator."""
    left, arrow, result = about(node).attributes["equation"].replace(" ", "").partition("->")
    terms, shapes = left.split(","), [*map(shape, operands(node))]
    if len(terms) != len(shapes) or not all(map(_TERM.fullmatch, [*terms, result])):
        raise DependsOnData
    hidden = max(len(s) - len(t.replace("...", "")) for t, s in zip(terms, shapes, strict=True))
    ellipsis = "".join(chr(128 + axis) for axis in range(hidden))  # labels that no equation can use
    if not arrow:
        lone = (label for label, count in Counter(left).items() if count == 1 and label.isalpha())
        result = "..." + "".join(sorted(lone))
    *terms, result = (term.replace("...", ellipsis) for term in (*terms, result))
    if [*map(len, terms)] != [*map(len, shapes)] or any(
        len({*t}) < len(t) for t in (*terms, result)
    ):
        raise DependsOnData
    if not {*ellipsis} <= {*result} <= {*"".join(terms)}:
        raise DependsOnData
    lengths: dict[str, Size] = {}
    for term, own in zip(terms, shapes, strict=True):
        for label, length in zip(term, own, strict=True):
            (lengths[label],) = broadcast(sizes, (lengths.get(label, 1),), (length,))
    about(node).geometry.equation = Equation(terms, result, lengths)
    return tuple(lengths[label] for label in result)
