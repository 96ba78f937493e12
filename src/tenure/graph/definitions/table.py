"""The table of definitions, and the decorator that registers one."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import onnx_ir as ir

from tenure.graph.patch import Patch

Results: TypeAlias = Sequence[ir.Value | None] | None
Definition: TypeAlias = Callable[[ir.Node, Patch], Results]

DEFINITIONS: dict[str, Definition] = {}


class Unsupported(Exception):
    """A node cannot run. The load reports the reason, together with all other such nodes."""


def defines(*operators: str) -> Callable[[Definition], Definition]:
    """Register a function that gives a value for each of a node's outputs that is in use.

    The types of the node's inputs are known, and their shapes may be. Unlike a rewrite, a
    definition can replace several outputs, and applies at every level of optimisation. If it
    returns None, it must have added nothing, and the node stays.
    """

    def register(definition: Definition) -> Definition:
        DEFINITIONS.update(dict.fromkeys(operators, definition))
        return definition

    return register
