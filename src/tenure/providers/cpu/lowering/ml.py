"""Lowering of tree ensembles, and of the probabilities of support vector machines."""

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.core.sizes import ceil_div, clamp
from tenure.graph.facts import about
from tenure.plan.steps import THREADS
from tenure.providers.cpu.kernels.coupling import couple
from tenure.providers.cpu.kernels.forests import forest
from tenure.providers.cpu.lowering.launcher import Launcher
from tenure.providers.cpu.lowering.table import lowers

# Tree steps in a task, at a nanosecond or two each. More rows make better use of each tree.
_MIN_STEPS, _MAX_STEPS = 1 << 13, 1 << 21
_MAX_ROWS = 1024
_TASKS_PER_THREAD = 2


@lowers("tenure::Forest")
def lower_forest(node: ir.Node, launcher: Launcher) -> None:
    x, words, roots, starts, leaves = (launcher.view(node, position) for position in range(5))
    attributes, out = about(node).attributes, launcher.output()
    steps = attributes["steps"] + attributes["targets"]
    fewest, most = (clamp(n // steps, 1, _MAX_ROWS) for n in (_MIN_STEPS, _MAX_STEPS))
    height = clamp(ceil_div(out.shape[0], THREADS * _TASKS_PER_THREAD), fewest, most)
    launch = forest(
        out,
        launcher.with_dense_axis(x, 1),
        words,
        roots,
        starts,
        leaves,
        height,
        together=roots.shape[1],
        aggregate=attributes["aggregate"],
        has_missing=bool(attributes["has_missing"]),
    )
    launcher.launch(launch, ceil_div(out.shape[0], height))


@lowers("tenure::Couple")
def lower_couple(node: ir.Node, launcher: Launcher) -> None:
    out, classes = launcher.output(), about(node).attributes["classes"]
    scratch, height = launcher.scratch(FLOAT32, classes * (classes + 1)), 1 + 1024 // classes**2
    launch = couple(out, launcher.view(node), scratch, height, classes=classes)
    launcher.launch(launch, ceil_div(out.shape[0], height))
