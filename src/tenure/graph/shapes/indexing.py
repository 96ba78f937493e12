"""Shape rules for gathers, scatters, scans, rankings and other operators on positions."""

import onnx_ir as ir

from tenure.core.sizes import Shape, clamp
from tenure.graph.assumptions import Assumptions, Violation
from tenure.graph.facts import DependsOnData, about, argument, fixed_argument, operands, shape
from tenure.graph.shapes.rule import (
    axes_of,
    axis_of,
    input_shape,
    require_shape,
    rule,
    single,
    with_axis,
)

_MAX_RANKED = 2**31 - 1  # a position shares a word with its score


@rule("Gather")
def gather(node: ir.Node, sizes: Assumptions) -> Shape:
    return with_axis(input_shape(node), axis_of(node), *input_shape(node, 1))


@rule("GatherElements")
def gather_elements(node: ir.Node, sizes: Assumptions) -> Shape:
    x, indices, axis = input_shape(node), input_shape(node, 1), axis_of(node)
    failure = (
        *("indices ", indices, " must have the rank of data ", x),
        f", and be no longer except along axis {axis}",
    )
    sizes.require_zero(len(x) - len(indices), *failure)
    for length, used in zip(with_axis(x, axis), with_axis(indices, axis), strict=True):
        sizes.require_at_least(length, used, *failure)
    return indices


@rule("Scatter", "ScatterElements")
def scatter_elements(node: ir.Node, sizes: Assumptions) -> Shape:
    require_shape(sizes, "updates", input_shape(node, 2), input_shape(node, 1))
    gather_elements(node, sizes)
    return input_shape(node)


@rule("GatherND")
def gather_nd(node: ir.Node, sizes: Assumptions) -> Shape:
    x, indices = map(shape, operands(node))
    first = about(node).attributes.get("batch_dims", 0)
    stop = _end_of_addressed_axes(x, indices, first)
    require_shape(sizes, "the batch of indices", indices[:first], x[:first])
    about(node).geometry.addressed = first, stop
    return (*indices[:-1], *x[stop:])


@rule("ScatterND")
def scatter_nd(node: ir.Node, sizes: Assumptions) -> Shape:
    x, indices, updates = map(shape, operands(node))
    stop = _end_of_addressed_axes(x, indices, 0)
    about(node).geometry.addressed = 0, stop
    require_shape(sizes, "updates", updates, (*indices[:-1], *x[stop:]))
    return x


def _end_of_addressed_axes(x: Shape, indices: Shape, first: int) -> int:
    depth = indices[-1] if 0 <= first < len(indices) else None
    if not isinstance(depth, int) or not 0 < depth <= len(x) - first:
        raise DependsOnData
    return first + depth


@rule("CumSum", "CumProd")
def running_total(node: ir.Node, sizes: Assumptions) -> Shape:
    listed = fixed_argument(node, "axis", 1) or ()
    about(node).geometry.axis = single(axes_of(listed, len(input_shape(node))))
    return input_shape(node)


@rule("TopK")
def top_k(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    x, axis, given = input_shape(node), axis_of(node), about(node).attributes.get("k")
    count = single(argument(node, "K", 1)) if given is None else given
    failure = "k is ", count, f", but axis {axis} has ", x[axis], " elements"
    sizes.require_at_least(count, 0, *failure)
    sizes.require_at_least(x[axis], count, *failure)
    if not sizes.at_least(_MAX_RANKED, x[axis]):
        raise DependsOnData
    return [with_axis(x, axis, count)] * len(node.outputs)


@rule("tenure::Suppress")
def suppress(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    batch, classes, count = input_shape(node, 1)
    require_shape(sizes, "boxes", input_shape(node), (batch, count, 4))
    sizes.require_at_least(_MAX_RANKED, count, "it has over 2**31 boxes")
    width = about(node).geometry.length = clamp(single(argument(node, "width", 2)), 0, count)
    return [(batch * classes * width, 3), ()]


@rule("OneHot")
def one_hot(node: ir.Node, sizes: Assumptions) -> Shape:
    indices, depth = input_shape(node), single(argument(node, "depth", 1))
    (axis,) = axes_of([about(node).attributes["axis"]], len(indices) + 1)
    if not sizes.at_least(depth, 1):
        raise DependsOnData
    require_shape(sizes, "values", input_shape(node, 2), (2,))
    about(node).geometry.axis = axis
    return (*indices[:axis], depth, *indices[axis:])


@rule("Trilu")
def triangle(node: ir.Node, sizes: Assumptions) -> Shape:
    x, *diagonal = map(shape, operands(node))
    if len(x) < 2:
        raise Violation("the input must have rank 2 or more, but has shape ", x)
    if diagonal not in ([], [()], [(1,)]):
        raise DependsOnData
    return x
