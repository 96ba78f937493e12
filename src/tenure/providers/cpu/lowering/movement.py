"""Operators that only move data. Most need no step at all, but are a new view of their input."""

import onnx_ir as ir

from tenure.core.errors import InvalidArgument
from tenure.core.sizes import Size, bounds, product
from tenure.graph.facts import about, dtype, operand, operands, shape
from tenure.providers.cpu.kernels import loops
from tenure.providers.cpu.kernels.blocks import cut
from tenure.providers.cpu.lowering.launcher import Launcher, as_bits, leading_order
from tenure.providers.cpu.lowering.table import lowers
from tenure.runtime.plan import CULPRIT, Fault
from tenure.runtime.views import View


@lowers("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def lower_reshape(node: ir.Node, launcher: Launcher) -> None:
    (result,) = node.outputs
    launcher.draft.define(result, launcher.reshaped(launcher.view(node), shape(result)))


@lowers("Transpose")
def lower_transpose(node: ir.Node, launcher: Launcher) -> None:
    launcher.draft.define(node.outputs[0], launcher.view(node).permuted(about(node).geometry))


@lowers("Expand")
def lower_expand(node: ir.Node, launcher: Launcher) -> None:
    (result,) = node.outputs
    launcher.draft.define(result, launcher.view(node).broadcast(shape(result)))


@lowers("Slice")
def lower_slice(node: ir.Node, launcher: Launcher) -> None:
    view, lengths = launcher.view(node), shape(node.outputs[0])
    for axis, start, step in about(node).geometry:
        view = view.sliced(axis, start, lengths[axis], step)
    launcher.draft.define(node.outputs[0], view)


@lowers("Split")
def lower_split(node: ir.Node, launcher: Launcher) -> None:
    view, axis = launcher.view(node), about(node).geometry
    start: Size = 0
    for part in node.outputs:
        launcher.draft.define(part, view.sliced(axis, start, shape(part)[axis]))
        start += shape(part)[axis]


@lowers("Concat")
def lower_concat(node: ir.Node, launcher: Launcher) -> None:
    parts, axis = [launcher.draft.view(value) for value in operands(node)], about(node).geometry
    out = launcher.output(leading_order(parts))
    start: Size = 0
    for part in parts:
        launcher.copy(part, out.sliced(axis, start, part.shape[axis]))
        start += part.shape[axis]


def _pad_refusal(node: ir.Node) -> str | None:
    if about(node).attributes["mode"] != "constant":
        return "its kernel pads only with a constant"
    if any(bounds(margin)[0] < 0 for margins in about(node).geometry for margin in margins):
        return "a pad may be negative"
    fill = operand(node, 2)
    return None if fill is None or product(shape(fill)) == 1 else "its fill is not one value"


@lowers("Pad", refusal=_pad_refusal)
def lower_pad(node: ir.Node, launcher: Launcher) -> None:
    x, given = launcher.view(node), operand(node, 2)
    number = about(node).attributes.get("value", 0)
    fill = launcher.filled(number, x.dtype) if given is None else launcher.draft.view(given)
    pad(
        launcher,
        x,
        fill,
        [before for before, _ in about(node).geometry],
        launcher.output(x.order()),
    )


def pad(launcher: Launcher, x: View, fill: View, margins: list[Size], out: View) -> None:
    launcher.copy(fill.permuted(()).broadcast(out.shape), out)
    for axis, margin in enumerate(margins):
        out = out.sliced(axis, margin, x.shape[axis])
    launcher.copy(x, out)


@lowers("Gather")
def lower_gather(node: ir.Node, launcher: Launcher) -> None:
    x, indices, axis = launcher.view(node), launcher.view(node, 1), about(node).geometry
    outer, length, inner = product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])
    count = product(indices.shape)
    table = launcher.reshaped(x, (outer, length, inner))
    out = launcher.reshaped(launcher.output(), (outer, count, inner))
    block, tasks = cut(out.shape)
    name = node.inputs[1].name if node.inputs[1] is not None else None
    message = (
        *(f"{about(node).origins[-1]}: index ", CULPRIT, f" in {name!r}" if name else ""),
        *(" is out of range for an axis of length ", length),
        *("; it must lie in [", -length, ", ", length - 1, "]"),
    )
    launch = loops.gather(as_bits(out), as_bits(table), launcher.reshaped(indices, (count,)), block)
    launcher.launch(launch, tasks, Fault(InvalidArgument, message))


@lowers("Range")
def lower_range(node: ir.Node, launcher: Launcher) -> None:
    assert dtype(node.outputs[0]).kind == "i"  # no other has a closed form
    out = launcher.output()
    block, tasks = cut(out.shape)
    launcher.launch(loops.arange(out, *about(node).geometry, block), tasks)
