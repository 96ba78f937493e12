"""Lowering of the operators that check the values of a tensor."""

import onnx_ir as ir

from tenure.core.errors import InvalidArgument
from tenure.graph.facts import about
from tenure.plan.steps import FAULT_VALUE, Fault
from tenure.providers.cpu.kernels.blocks import cut
from tenure.providers.cpu.kernels.checks import check_indices
from tenure.providers.cpu.lowering.launcher import Launcher
from tenure.providers.cpu.lowering.table import lowers


@lowers("tenure::CheckIndices")
def lower_check_indices(node: ir.Node, launcher: Launcher) -> None:
    out, indices = launcher.in_rows([launcher.output(), launcher.view(node)])
    length, name = about(node).geometry.length, about(node).attributes["name"]
    block, tasks = cut(out.shape)
    subject = f"{about(node).origins[-1]}: its input {name!r} holds "
    message = subject, FAULT_VALUE, ", but must lie in [0, ", length - 1, "]"
    fault = Fault(InvalidArgument, message)
    launcher.launch(check_indices(out, indices, length, block), tasks, fault)
