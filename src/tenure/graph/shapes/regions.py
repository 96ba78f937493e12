"""The shape rule for pooling regions of interest."""

import onnx_ir as ir

from tenure.core.sizes import Shape
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import DependsOnData, about, operands, shape
from tenure.graph.shapes.rule import require_shape, rule


@rule("RoiAlign")
def roi_align(node: ir.Node, sizes: Assumptions) -> Shape:
    x, rois, images = map(shape, operands(node))
    bins = [about(node).attributes[name] for name in ("output_height", "output_width")]
    if len(x) != 4 or len(images) != 1 or min(bins) < 1:
        raise DependsOnData
    for length in x[2:]:
        sizes.require_at_least(
            length, 1, "the input must be (N, C, H, W) with pixels, but has shape ", x
        )
    require_shape(sizes, "rois", rois, (*images, 4))
    return rois[0], x[1], *bins
