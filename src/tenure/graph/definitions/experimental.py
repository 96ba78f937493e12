"""Operators that ONNX withdrew or never had, but that onnxruntime runs in the default domain."""

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.core.sizes import minimum
from tenure.graph.definitions.microsoft.signatures import Index, Malformed, Real, spells
from tenure.graph.definitions.microsoft.tensors import expect, require
from tenure.graph.patch import Patch


@spells("Scale", domain="")
def scale(patch: Patch, x: Real, *, scale: float = 1.0) -> ir.Value:
    return patch.scaled(x, scale)


@spells("Affine", domain="")
def affine(patch: Patch, x: Real, *, alpha: float = 1.0, beta: float = 0.0) -> ir.Value:
    return patch.op("Add", patch.scaled(x, alpha), patch.constant(beta, FLOAT32))


@spells("ScaledTanh", domain="")
def scaled_tanh(patch: Patch, x: Real, *, alpha: float, beta: float) -> ir.Value:
    return patch.scaled(patch.op("Tanh", patch.scaled(x, beta)), alpha)


@spells("ParametricSoftplus", domain="")
def parametric_softplus(patch: Patch, x: Real, *, alpha: float, beta: float) -> ir.Value:
    return patch.scaled(patch.op("Softplus", patch.scaled(x, beta)), alpha)


@spells("ImageScaler", domain="")
def image_scaler(patch: Patch, x: Real, *, bias: tuple[float, ...], scale: float = 1.0) -> ir.Value:
    x = expect(patch, "input", x, None, len(bias), None, None)
    return patch.op("Add", patch.scaled(x, scale), patch.constant([[[n]] for n in bias], FLOAT32))


@spells("Crop", domain="")
def crop(
    patch: Patch, x: Real, *, border: tuple[int, ...], scale: tuple[int, ...] = ()
) -> ir.Value:
    """Crop by `border` (left, top, right, bottom), or to `scale` (height, width) if given."""
    if len(border) != 4 or len(scale) not in (0, 2) or min(border + scale) < 0:
        raise Malformed("it needs four borders and two scales or none, of which none is negative")
    x = expect(patch, "input", x, None, None, None, None)
    (left, top, right, bottom), (height, width) = border, patch.lengths(x)[2:]
    ends = (top + scale[0], left + scale[1]) if scale else (height - bottom, width - right)
    room = minimum(0, height - ends[0], width - ends[1], ends[0] - top, ends[1] - left)
    x = require(patch, x, room, "its crop must lie within the image")
    return patch.op("Slice", x, *map(patch.sizes, ((top, left), ends, (2, 3))))


@spells("DynamicSlice", domain="")
def dynamic_slice(
    patch: Patch, x: ir.Value, starts: Index, ends: Index, axes: Index | None
) -> ir.Value:
    return patch.op("Slice", x, starts, ends, axes)


@spells("MemcpyFromHost", "MemcpyToHost", domain="")
def copy_between_devices(patch: Patch, x: ir.Value) -> ir.Value:
    """Drop a copy that onnxruntime leaves in a model that it has optimised for a GPU."""
    return patch.op("Identity", x)
