"""Lowering of the pixel and weight tables for resizing."""

import onnx_ir as ir

from tenure.graph.facts import about
from tenure.providers.cpu.kernels.blocks import cut
from tenure.providers.cpu.kernels.resize import resize_taps
from tenure.providers.cpu.lowering.launcher import Launcher
from tenure.providers.cpu.lowering.table import lowers


@lowers("tenure::ResizeTaps")
def lower_resize_taps(node: ir.Node, launcher: Launcher) -> None:
    tables = [launcher.room_for(value) for value in node.outputs]
    block, tasks = cut(tables[-1].shape)
    factors, original = launcher.view(node, 1), about(node).geometry.length
    form = {name: given for name, given in about(node).attributes.items() if name != "to"}
    launcher.launch(resize_taps(*tables, factors, original, block, **form), tasks)
