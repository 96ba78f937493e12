"""Chains of elementwise operators that no other kernel took."""

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.graph.facts import dtype, kind, operands
from tenure.jit.values import DTYPES, INTEGERS
from tenure.providers.cpu.kernels.formulas import FOR_FLOAT32, FOR_INTEGERS, FUNCTIONS
from tenure.providers.cpu.lowering.launcher import Launcher, leading_order
from tenure.providers.cpu.lowering.table import Role, lowers


def _refusal(node: ir.Node) -> str | None:
    name = kind(node)
    allowed = {FLOAT32} if name in FOR_FLOAT32 else INTEGERS if name in FOR_INTEGERS else DTYPES
    others = {dtype(value) for value in (*operands(node), *node.outputs)} - allowed
    return f"it has no kernel for {' or '.join(sorted(map(str, others)))}" if others else None


@lowers(*FUNCTIONS, role=Role.ELEMENTWISE, refusal=_refusal)
def lower_chain(node: ir.Node, launcher: Launcher) -> None:
    chain = launcher.chain(launcher.nodes, node.outputs[0])
    launcher.compute(chain, launcher.output(leading_order(chain.operands)))
