"""Lowering of GridSample. Vectors run along the channels, so its result is channels-last."""

import onnx_ir as ir

from tenure.core.sizes import product
from tenure.graph.facts import about, shape
from tenure.providers.cpu.kernels.blocks import cut
from tenure.providers.cpu.kernels.sampling import grid_sample
from tenure.providers.cpu.lowering.launcher import Launcher, last
from tenure.providers.cpu.lowering.table import lowers, unless_float32

_MAX_AXES = 3  # each axis doubles the code


def _refusal(node: ir.Node) -> str | None:
    attributes = about(node).attributes
    if "cubic" in attributes["mode"] or attributes["padding_mode"] == "reflection":
        return "its kernel neither reflects nor is cubic"
    if len(shape(node.outputs[0])) - 2 > _MAX_AXES:
        return f"its kernel is for at most {_MAX_AXES} spatial axes"
    return unless_float32(node)


@lowers("GridSample", refusal=_refusal)
def lower_grid_sample(node: ir.Node, launcher: Launcher) -> None:
    x, grid, attributes = launcher.view(node), launcher.view(node, 1), about(node).attributes
    points = x.shape[0], product(grid.shape[1:-1])
    out = launcher.reshaped(launcher.output(last(1, x.rank)).moved(1, -1), (*points, x.shape[1]))
    block, tasks = cut(out.shape)
    launch = grid_sample(
        out,
        launcher.with_dense_axis(x, 1).moved(1, -1),
        launcher.reshaped(grid, (*points, x.rank - 2)),
        block,
        nearest=attributes["mode"] == "nearest",
        clamp=attributes["padding_mode"] == "border",
        align_corners=bool(attributes["align_corners"]),
    )
    launcher.launch(launch, tasks)
