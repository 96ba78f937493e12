"""Normalisation and softmax."""

from collections.abc import Callable, Hashable, Sequence

import onnx_ir as ir

from tenure.core.sizes import ceil_div, maximum, minimum, product
from tenure.graph.facts import about
from tenure.jit.functions import Launch
from tenure.providers.cpu.kernels import rows
from tenure.providers.cpu.kernels.blocks import TASK_ELEMENTS
from tenure.providers.cpu.lowering.launcher import Launcher
from tenure.providers.cpu.lowering.table import Role, lowers, unless_float32
from tenure.runtime.views import coalesce


@lowers("tenure::Normalize", role=Role.HEAD, refusal=unless_float32)
def lower_normalize(node: ir.Node, launcher: Launcher) -> None:
    attributes, axes = about(node).attributes, range(about(node).geometry, launcher.view(node).rank)
    constants = {"epsilon": attributes["epsilon"], "centre": bool(attributes["centre"])}
    _by_rows(node, launcher, axes, rows.normalize, **constants)


@lowers("Softmax", "LogSoftmax", role=Role.HEAD, refusal=unless_float32)
def lower_softmax(node: ir.Node, launcher: Launcher) -> None:
    kernel = rows.softmax if node.op_type == "Softmax" else rows.log_softmax
    _by_rows(node, launcher, [about(node).geometry], kernel)


def _by_rows(
    node: ir.Node,
    launcher: Launcher,
    axes: Sequence[int],
    kernel: Callable[..., Launch],
    **constants: Hashable,
) -> None:
    """Launch a kernel whose rows consist of these axes."""
    x, (epilogue, operands) = launcher.view(node), launcher.epilogue()
    leading = [axis for axis in x.order() if axis not in axes]
    order, length = (*leading, *axes), product(x.shape[axis] for axis in axes)
    as_rows = (*(x.shape[axis] for axis in leading), length)
    out, x, *operands = (
        launcher.reshaped(view.permuted(order), as_rows)
        for view in (launcher.output(order), x, *operands)
    )
    out, x, *operands = coalesce([out, launcher.with_dense_axis(x, -1), *operands], 0, -1)
    height = maximum(1, TASK_ELEMENTS // maximum(length, 1))
    tasks = ceil_div(product(out.shape[:-1]), height) * minimum(length, 1)
    launcher.launch(kernel(out, x, (*operands,), height, epilogue=epilogue, **constants), tasks)
