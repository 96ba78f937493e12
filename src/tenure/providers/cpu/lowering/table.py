"""The table of lowering rules: which operators have kernels, and how each can be fused."""

import enum
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.graph.facts import dtype, is_used, operands
from tenure.jit.values import DTYPES
from tenure.providers.cpu.lowering.launcher import Launcher

Lower: TypeAlias = Callable[[ir.Node, Launcher], None]
Refusal: TypeAlias = Callable[[ir.Node], str | None]


class Role(enum.Enum):
    """How an operator takes part in fusion."""

    ELEMENTWISE = "can be part of any chain"
    HEAD = "takes the chain that follows it as its epilogue"
    REDUCTION = "takes the chain that precedes it"
    ALONE = "is never fused"


class Rule(NamedTuple):
    """How to lower an operator, and when to refuse it."""

    role: Role
    refusal: Refusal
    lower: Lower
    stores_any_dtype: bool  # for a head; otherwise its epilogue must end in float32
    gives_all_outputs: bool  # for a head; it then runs alone if a later output is used


RULES: dict[str, Rule] = {}


def unless_float32(node: ir.Node) -> str | None:
    others = {dtype(value).name for value in operands(node) if dtype(value) != FLOAT32}
    return f"its kernel is for float32, not {' or '.join(sorted(others))}" if others else None


def unless_of_kind(value: ir.Value, kinds: str) -> str | None:
    """Refuse a value unless its dtype is of these `kinds`: NumPy's letters, "f" for floats."""
    element = dtype(value)
    fits = element in DTYPES and element.kind in kinds
    return None if fits else f"it has no kernel for {element}"


def lowers(
    *operators: str,
    role: Role = Role.ALONE,
    refusal: Refusal = lambda _: None,
    stores_any_dtype: bool = False,
    gives_all_outputs: bool = False,
) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        rule = Rule(role, refusal, lower, stores_any_dtype, gives_all_outputs)
        RULES.update(dict.fromkeys(operators, rule))
        return lower

    return register


def uses_later_outputs(node: ir.Node) -> bool:
    return any(map(is_used, node.outputs[1:]))
