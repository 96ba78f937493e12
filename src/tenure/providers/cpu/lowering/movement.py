"""Lowering of operators that only move data. Most need no step, but are a view of their input."""

import onnx_ir as ir

from tenure.core.sizes import Size
from tenure.graph.facts import about, operand, operands, shape
from tenure.plan.views import View
from tenure.providers.cpu.kernels import loops
from tenure.providers.cpu.kernels.blocks import cut
from tenure.providers.cpu.lowering.launcher import Launcher, leading_order
from tenure.providers.cpu.lowering.table import lowers
from tenure.providers.refusals import pad_refusal


@lowers("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def lower_reshape(node: ir.Node, launcher: Launcher) -> None:
    (result,) = node.outputs
    launcher.draft.define(result, launcher.reshaped(launcher.view(node), shape(result)))


@lowers("Transpose")
def lower_transpose(node: ir.Node, launcher: Launcher) -> None:
    launcher.draft.define(node.outputs[0], launcher.view(node).permuted(about(node).geometry.order))


@lowers("Expand")
def lower_expand(node: ir.Node, launcher: Launcher) -> None:
    (result,) = node.outputs
    launcher.draft.define(result, launcher.view(node).broadcast(shape(result)))


@lowers("Slice")
def lower_slice(node: ir.Node, launcher: Launcher) -> None:
    view, lengths = launcher.view(node), shape(node.outputs[0])
    for axis, start, step in about(node).geometry.cuts:
        view = view.sliced(axis, start, lengths[axis], step)
    launcher.draft.define(node.outputs[0], view)


@lowers("Split")
def lower_split(node: ir.Node, launcher: Launcher) -> None:
    view, axis = launcher.view(node), about(node).geometry.axis
    start: Size = 0
    for part in node.outputs:
        launcher.draft.define(part, view.sliced(axis, start, shape(part)[axis]))
        start += shape(part)[axis]


@lowers("Concat")
def lower_concat(node: ir.Node, launcher: Launcher) -> None:
    parts = [launcher.draft.view(value) for value in operands(node)]
    out, axis = launcher.output(leading_order(parts)), about(node).geometry.axis
    start: Size = 0
    for part in parts:
        launcher.copy(part, out.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]


@lowers("Pad", refusal=pad_refusal)
def lower_pad(node: ir.Node, launcher: Launcher) -> None:
    x, given, attributes = launcher.view(node), operand(node, 2), about(node).attributes
    out, margins = launcher.output(x.order()), []
    for axis, (skipped, kept, margin) in enumerate(about(node).geometry.padding.axes):
        x = x.sliced(axis, skipped, kept)
        margins.append(margin)
    if attributes["mode"] != "constant":
        pad(launcher, x, attributes["mode"], margins, out)
    elif given is None:
        pad(launcher, x, launcher.filled(attributes.get("value", 0), x.dtype), margins, out)
    else:
        pad(launcher, x, launcher.draft.view(given), margins, out)


def pad(launcher: Launcher, x: View, fill: View | str, margins: list[Size], out: View) -> None:
    """Write `x` into `out` after `margins`, and then the borders. `fill` is a value or a mode."""
    regions = [out]  # each has one more axis cut down to the interior
    slowest_first = out.order()
    for axis in slowest_first:
        regions.append(regions[-1].sliced(axis, margins[axis], x.shape[axis]))
    launcher.copy(x, regions.pop())
    for axis, region in zip(reversed(slowest_first), reversed(regions), strict=True):
        first, end = margins[axis], margins[axis] + x.shape[axis]
        # For each border: where each mode starts to read, and with what step.
        front = {"edge": (first, 0), "reflect": (2 * first, -1), "wrap": (end - first, 1)}
        back = {"edge": (end - 1, 0), "reflect": (end - 2, -1), "wrap": (first, 1)}
        for start, count, sources in ((0, first, front), (end, out.shape[axis] - end, back)):
            if count == 0:
                continue
            border = region.sliced(axis, start, count)
            if isinstance(fill, View):
                launcher.copy(fill.permuted(()).broadcast(border.shape), border)
            else:
                origin, step = sources[fill]
                launcher.copy(region.sliced(axis, origin, count, step), border)


@lowers("Range")
def lower_range(node: ir.Node, launcher: Launcher) -> None:
    out = launcher.output()
    block, tasks = cut(out.shape)
    launcher.launch(loops.arange(out, *about(node).geometry.progression, block), tasks)
