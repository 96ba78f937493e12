"""Lowering of RoiAlign. Vectors run along the channels, so its result is channels-last."""

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.core.errors import InvalidArgument
from tenure.graph.facts import about, dtype
from tenure.plan.steps import Fault
from tenure.providers.cpu.kernels.blocks import cut
from tenure.providers.cpu.kernels.regions import check_regions, roi_align
from tenure.providers.cpu.lowering.launcher import Launcher, last
from tenure.providers.cpu.lowering.table import lowers

# These two bound the work of a task, and so the time until a run can pause.
_MAX_SAMPLING_RATIO = 64
_TASK_BINS = 16


def _refusal(node: ir.Node) -> str | None:
    if about(node).attributes["sampling_ratio"] > _MAX_SAMPLING_RATIO:
        return f"its kernel is for a sampling_ratio of at most {_MAX_SAMPLING_RATIO}"
    return None if dtype(node.outputs[0]) == FLOAT32 else "its kernel is for float32"


@lowers("RoiAlign", refusal=_refusal)
def lower_roi_align(node: ir.Node, launcher: Launcher) -> None:
    x, rois, images = (launcher.view(node, position) for position in range(3))
    attributes, subject = about(node).attributes, f"{about(node).origins[-1]}: "
    block, tasks = cut(rois.shape)
    fault = Fault(InvalidArgument, (subject, "rois must be finite"))
    launcher.launch(check_regions(rois, block), tasks, fault)

    out = launcher.output(last(1, x.rank)).moved(1, -1)
    block, tasks = cut(out.shape[:-1], _TASK_BINS, elements=1)
    launch = roi_align(
        out,
        launcher.with_dense_axis(x, 1).moved(1, -1),
        rois,
        images,
        block,
        scale=attributes["spatial_scale"],
        half_pixel=attributes.get("coordinate_transformation_mode") == "half_pixel",
        sampling_ratio=max(attributes["sampling_ratio"], 0),
        take_max=attributes["mode"] == "max",
    )
    message = subject, "batch indices must lie in [0, ", x.shape[0] - 1, "]"
    launcher.launch(launch, tasks, Fault(InvalidArgument, message))
