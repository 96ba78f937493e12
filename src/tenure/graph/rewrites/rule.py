"""What a rewrite is, and what it matches and builds with."""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from tenure.core.dtypes import INT64, DType
from tenure.core.sizes import Size
from tenure.graph.facts import about, operands, produced_by, read_scalar
from tenure.graph.inference import Inference
from tenure.graph.model import Graph
from tenure.graph.schemas import NEWEST_OPSET
from tenure.runtime.constants import literal


class Purpose(enum.Enum):
    EXPAND = "spells an operator in the few that providers implement"
    OPTIMISE = "only saves time"


class Declined(NamedTuple):
    """A near match. The reason shows in the plan."""

    reason: str


class Patch:
    """Builds a replacement. A rule adds nothing until it is sure to return one."""

    def __init__(self, graph: Graph, infer: Inference, root: ir.Node) -> None:
        self._graph = graph
        self._infer = infer
        self._root = root
        self.nodes: list[ir.Node] = []

    def op(self, operator: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        """Add a node, in the newest opset's form. If its inputs are constant, so is the result."""
        domain, _, name = operator.rpartition("::")
        node = ir.node(name, inputs, attributes, domain=domain, version=NEWEST_OPSET)
        about(node).origins, about(node).added = about(self._root).origins, True
        self._root.prepend(node)
        self.nodes.append(node)
        return self._infer(node)[0]

    def constant(self, content: Any, dtype: DType) -> ir.Value:
        return self._graph.constants.value(literal(np.asarray(content, dtype)))

    def sizes(self, sizes: Sequence[Size]) -> ir.Value:
        return self._graph.sizes_value(np.array(sizes, object), INT64)

    def reshape(self, value: ir.Value, shape: Sequence[Size]) -> ir.Value:
        return self.op("Reshape", value, self.sizes(shape), allowzero=1)


Outcome: TypeAlias = ir.Value | Declined | None
Proposal: TypeAlias = Callable[[ir.Node, Patch], Outcome]


class Rewrite(NamedTuple):
    name: str
    purpose: Purpose
    propose: Proposal


REWRITES: dict[str, list[Rewrite]] = {}


def rewrite(*roots: str, purpose: Purpose = Purpose.OPTIMISE) -> Callable[[Proposal], Proposal]:
    """Register a rule that proposes a value in place of a root node's first output.

    It sees only nodes with known dtypes and shapes, whose other outputs are unused.
    """

    def register(propose: Proposal) -> Proposal:
        for root in roots:
            REWRITES.setdefault(root, []).append(Rewrite(propose.__name__, purpose, propose))
        return propose

    return register


def either_way(node: ir.Node | None) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Both orders of a commutative node's operands. Nothing if there is no node."""
    if node is not None:
        left, right = operands(node)
        yield left, right
        yield right, left


def scaled(value: ir.Value) -> tuple[ir.Value, float] | None:
    """x and c, if `value` is x * c or x / (1 / c) for a constant c of one element."""
    for x, factor in either_way(produced_by("Mul", value)):
        if (number := read_scalar(factor)) is not None:
            return x, number
    if (division := produced_by("Div", value)) and (number := read_scalar(division.inputs[1])):
        return operands(division)[0], 1 / number
    return None


def shifted(value: ir.Value) -> tuple[ir.Value, float] | None:
    """x and c, if `value` is x + c for a constant c of one element."""
    for x, addend in either_way(produced_by("Add", value)):
        if (number := read_scalar(addend)) is not None:
            return x, number
    return None
