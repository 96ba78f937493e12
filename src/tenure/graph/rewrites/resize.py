"""Decomposes resizing into one gather for each axis that changes."""

import numpy as np
import onnx_ir as ir

from tenure.core.dtypes import BYTES, CODES, FLOAT32, FLOAT64
from tenure.core.sizes import estimate
from tenure.graph.facts import about, dtype, operands, shape
from tenure.graph.geometry import Stretch
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Declined, Outcome, Purpose, rewrite
from tenure.ops.resize_taps import (
    CUBIC_COEFFICIENT,
    copies_at_equal_shape,
    count_taps,
    implied_rounding,
)

_MAX_TAPS = 32


@rewrite("Resize", "Upsample", purpose=Purpose.EXPAND)
def expand_resize(node: ir.Node, patch: Patch) -> Outcome:
    """Resample by tables, which are constant if the lengths are.

    Floats round differently. Bytes take the reference's steps in float64, so ties round alike.
    """
    x, attributes = operands(node)[0], about(node).attributes
    mode, before, after = attributes["mode"], shape(x), shape(node.outputs[0])
    transformation = attributes.get("coordinate_transformation_mode", "asymmetric")
    cropping = transformation == "tf_crop_and_resize"
    element = dtype(x)
    blends_bytes = element in BYTES and mode != "nearest" and not cropping
    if element != FLOAT32 and not blends_bytes and (mode != "nearest" or cropping):
        return None
    widths: dict[Stretch, float] = {}  # the width of each axis's filter
    for stretch in about(node).geometry.stretches:
        old, new = before[stretch.axis], after[stretch.axis]
        if stretch.region == (0, 1) and old == new and stretch.scale in (0, 1):
            continue
        widths[stretch] = 1.0
        if attributes.get("antialias") and mode != "nearest":
            if stretch.scale:
                widths[stretch] = max(1.0, float(1 / stretch.scale))
            elif isinstance(old, int) and isinstance(new, int):
                widths[stretch] = max(1.0, old / (new or old or 1))
            else:
                return Declined("the width of its filter is only known in a run")
    may_keep_shape = all(1 < stretch.scale < 2 for stretch in widths)
    if may_keep_shape and copies_at_equal_shape(mode, transformation, len(before)):
        growth = sum(after[stretch.axis] - before[stretch.axis] for stretch in widths)
        if not patch.assume.at_least(growth, 1):
            return x if patch.assume.equal(growth, 0) else Declined("its shape may not change")
    if any(count_taps(mode, width) > _MAX_TAPS for width in widths.values()):
        return Declined(f"its filter spans more than {_MAX_TAPS} pixels")

    def priority(stretch: Stretch) -> tuple[bool, int]:
        """Sort key that resamples the last axis, the slowest, when the tensor is smallest."""
        grows = estimate(after[stretch.axis]) > estimate(before[stretch.axis])
        return grows, -stretch.axis if grows else stretch.axis

    masks = []
    for stretch in widths if blends_bytes else sorted(widths, key=priority):
        axis, scale, region = stretch
        pixels, weights, beyond = patch.many(
            3,
            "tenure::ResizeTaps",
            patch.sizes([before[axis], after[axis]]),
            patch.constant([*scale.as_integer_ratio(), widths[stretch], *region], FLOAT64),
            to=CODES[FLOAT64 if blends_bytes else FLOAT32],
            taps=count_taps(mode, widths[stretch]),
            mode=mode,
            coordinate_transformation_mode=transformation,
            nearest_mode=attributes.get("nearest_mode") or implied_rounding(scale),
            cubic_coeff_a=attributes.get("cubic_coeff_a", CUBIC_COEFFICIENT),
            exclude_outside=attributes.get("exclude_outside", 0),
        )
        if mode == "nearest":
            x = patch.op("Gather", x, patch.reshape(pixels, [after[axis]]), axis=axis)
        else:
            x = patch.op("tenure::Interpolate", x, pixels, weights, axis=axis)
        if cropping:
            masks.append(patch.reshape(beyond, [after[axis], *[1] * (len(after) - 1 - axis)]))
    if dtype(x) != element:
        limits = np.iinfo(element)  # a cubic overshoots
        bounds = (patch.constant(bound, FLOAT64) for bound in (limits.min, limits.max))
        x = patch.cast(patch.op("Clip", patch.op("Round", x), *bounds), element)
    for mask in masks:
        x = patch.op("Where", mask, patch.constant(attributes["extrapolation_value"], FLOAT32), x)
    return x
