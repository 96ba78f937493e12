"""Lowering of control flow, which runs in Python. The bodies have steps of their own."""

import onnx_ir as ir

from tenure.graph.control import BODY_NAMES
from tenure.providers.cpu.lowering.launcher import Launcher
from tenure.providers.cpu.lowering.table import lowers


@lowers(*BODY_NAMES)
def lower_control_flow(node: ir.Node, launcher: Launcher) -> None:
    launcher.draft.add_host(node)
