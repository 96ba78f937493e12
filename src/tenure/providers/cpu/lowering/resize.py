"""The tables that resizing follows."""

import onnx_ir as ir

from tenure.graph.facts import about, dtype, shape
from tenure.providers.cpu.kernels.blocks import cut
from tenure.providers.cpu.kernels.resize import resize_taps
from tenure.providers.cpu.lowering.launcher import Launcher
from tenure.providers.cpu.lowering.table import lowers


@lowers("tenure::ResizeTaps")
def lower_resize_taps(node: ir.Node, launcher: Launcher) -> None:
    tables = [launcher.draft.temporary(dtype(value), shape(value)) for value in node.outputs]
    for value, table in zip(node.outputs, tables, strict=True):
        launcher.draft.define(value, table)
    block, tasks = cut(tables[-1].shape)
    factors, original = launcher.view(node, 1), about(node).geometry
    launcher.launch(resize_taps(*tables, factors, original, block, **about(node).attributes), tasks)
