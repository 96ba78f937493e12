"""Shape rules for resampling: Resize, Upsample and GridSample."""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
import onnx_ir as ir

from tenure.core.sizes import Shape, Size, minimum
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import DependsOnData, about, operand, operands, read, read_sizes, shape
from tenure.graph.geometry import Stretch
from tenure.graph.shapes.rule import axes_of, input_shape, require_shape, rule, with_axis
from tenure.ops.resize_taps import as_fraction


@rule("Resize", "Upsample")
def resize(node: ir.Node, sizes: Assumptions) -> Shape:
    result, attributes = list(input_shape(node)), about(node).attributes
    axes = axes_of(attributes.get("axes") or range(len(result)), len(result))
    early = node.op_type == "Upsample" or about(node).opset < 11
    scales = attributes.get("scales") or _constants(node, 1 if early else 2, len(axes))
    asked = _list(node, 3, len(axes))
    lengths: list[Size] = []
    if scales and not asked and len(scales) == len(axes):
        least = 1 if node.op_type == "Upsample" else 0
        if not all(scale >= least and 0 < scale < math.inf for scale in scales):
            raise DependsOnData
        lengths = [_scaled(sizes, result[a], s) for a, s in zip(axes, scales, strict=True)]
    elif not scales and attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch":
        lengths = list(read_sizes(asked) or ())
        for axis, length in zip(axes, lengths, strict=False):
            failure = "shape ", tuple(result), " cannot be resized to sizes ", tuple(lengths)
            sizes.require_at_least(length, 0, *failure)
            sizes.require_at_least(result[axis], minimum(length, 1), *failure)
    if not lengths:
        raise DependsOnData
    cropping = attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    roi = _constants(node, 1, 2 * len(axes)) if cropping else ()
    bounds = [float(as_fraction(bound)) for bound in roi] or [0] * len(axes) + [1] * len(axes)
    about(node).geometry.stretches = [
        Stretch(axis, as_fraction(scales[i] if scales else 0), (bounds[i], bounds[len(axes) + i]))
        for i, axis in enumerate(axes)
    ]
    for axis, length in zip(axes, lengths, strict=True):
        result[axis] = length
    return tuple(result)


@rule("tenure::ResizeTaps")
def resize_taps(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    about(node).geometry.length, resized = read_sizes(node.inputs[0]) or ()
    table = about(node).attributes["taps"], resized
    return [table, table, (resized,)]


@rule("tenure::Interpolate")
def interpolate(node: ir.Node, sizes: Assumptions) -> Shape:
    return with_axis(input_shape(node), about(node).attributes["axis"], input_shape(node, 1)[1])


@rule("GridSample")
def grid_sample(node: ir.Node, sizes: Assumptions) -> Shape:
    x, grid = map(shape, operands(node))
    if not len(grid) == len(x) >= 3 or not all(sizes.at_least(length, 1) for length in x[2:]):
        raise DependsOnData
    require_shape(sizes, "the grid", grid, (x[0], *grid[1:-1], len(x) - 2))
    return (*x[:2], *grid[1:-1])


def _list(node: ir.Node, position: int, count: int) -> ir.Value | None:
    """An input of `count` numbers. An empty one counts as omitted."""
    value = operand(node, position)
    if value is None or shape(value) == (0,):
        return None
    if shape(value) != (count,):
        raise DependsOnData
    return value


def _constants(node: ir.Node, position: int, count: int) -> tuple[float, ...]:
    if (value := _list(node, position, count)) is None:
        return ()
    if (numbers := read(value)) is None or not np.isfinite(numbers).all():
        raise DependsOnData
    return tuple(map(float, numbers))


def _scaled(sizes: Assumptions, length: Size, scale: float) -> Size:
    """floor(length * scale), where the product is rounded to float32."""
    if scale == 1:
        return length
    if isinstance(length, int) and length * scale < 2**62:
        return math.floor(np.float32(length) * np.float32(scale))
    ratio, limit = _as_ratio(scale)
    if not sizes.at_least(limit - 1, length):
        raise DependsOnData
    return length * ratio.numerator // ratio.denominator


@lru_cache(64)
def _as_ratio(scale: float) -> tuple[Fraction, int]:
    """A fraction p/q that scales exactly as `scale` does, for all lengths below a limit.

    While length * p < 2**23, two roundings move the product by less than 1/q. So its floor can
    only be wrong if it should be whole, and the scale is a little low. Those lengths are tried.
    """
    ratio = as_fraction(scale)
    limit = 2**23 // ratio.numerator
    if scale < ratio:
        lengths = np.arange(0, limit, ratio.denominator)
        products = lengths.astype(np.float32) * np.float32(scale)
        short = products < lengths // ratio.denominator * ratio.numerator
        limit = int(lengths[short].min(initial=limit))
    return ratio, limit
