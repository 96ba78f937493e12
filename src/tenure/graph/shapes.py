"""Closed-form output shapes, for the operators that kernels implement.

A rule also states, as requirements, all that a kernel relies on to stay within its buffers.
A requirement must follow from the operator and earlier guards alone: that the plan's example
failed a test is no ground for one.
Operators without a rule get the guess of ONNX's inference, which is checked when they have run.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from tenure.core.sizes import (
    Shape,
    Size,
    bounds,
    ceil_div,
    clamp,
    exact_quotient,
    floor_div,
    maximum,
    minimum,
    product,
)
from tenure.graph.assumptions import Assumptions, Violation
from tenure.graph.facts import (
    DependsOnData,
    about,
    argument,
    fixed_argument,
    operand,
    operands,
    read_sizes,
    shape,
)
from tenure.ops.windows import slides
from tenure.runtime.collectives import Kind

Rule: TypeAlias = Callable[[ir.Node, Assumptions], Shape | list[Shape]]
RULES: dict[str, Rule] = {}

ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr
    BitwiseXor Cast Ceil Celu Cos Cosh Div Elu Equal Erf Exp Floor Gelu Greater GreaterOrEqual
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less LessOrEqual Log Max Mean Min Mish Mod
    Mul Neg Not Or Pow Reciprocal Relu Round Selu Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub
    Sum Swish Tan Tanh ThresholdedRelu Where Xor""".split()  # noqa: SIM905
)
REDUCTIONS = frozenset(
    f"Reduce{name}"
    for name in (
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    )
)
COLLECTIVES = {
    "com.microsoft::AllReduce": Kind.ALL_REDUCE,
    "com.microsoft::AllGather": Kind.ALL_GATHER,
    "com.microsoft::AllToAll": Kind.ALL_TO_ALL,
}
_BEYOND_ANY_AXIS = 2**62


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register


def broadcast(sizes: Assumptions, *shapes: Shape) -> Shape:
    def pair(left: Shape, right: Shape) -> Shape:
        def axis(a: Size, b: Size) -> Size:
            a, b = sizes.resolve(a), sizes.resolve(b)
            if a == 1 or b == 1:
                return a * b
            failure = "shapes ", left, " and ", right, " cannot be broadcast together"
            sizes.require_zero((a - b) * (a - 1) * (b - 1), *failure)
            if sizes.equal(a, b) or sizes.equal(b, 1):
                return a
            if sizes.equal(a, 1):
                return b
            raise Violation(*failure)

        rank = max(len(left), len(right))
        return tuple(map(axis, *((1,) * (rank - len(s)) + s for s in (left, right))))

    return reduce(pair, shapes)


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    """Counted from the front."""
    axes = tuple(axes)
    if any(not -rank <= axis < rank for axis in axes):
        raise Violation(f"axes {list(axes)} do not all exist in a tensor of rank {rank}")
    if len({axis % rank for axis in axes}) != len(axes):
        raise Violation(f"axes {list(axes)} name one axis twice")
    return tuple(axis % rank for axis in axes)


def _input(node: ir.Node, position: int = 0) -> Shape:
    return shape(operands(node)[position])


def _axis(node: ir.Node) -> int:
    (axis,) = axes_of([about(node).attributes["axis"]], len(_input(node)))
    about(node).geometry = axis
    return axis


def _with(original: Shape, axis: int, *replacement: Size) -> Shape:
    return (*original[:axis], *replacement, *original[axis + 1 :])


def _fits_into(sizes: Assumptions, narrow: Shape, wide: Shape) -> None:
    failure = "shape ", narrow, " cannot be broadcast to ", wide
    if len(narrow) > len(wide):
        raise Violation(*failure)
    for result, length in zip(broadcast(sizes, wide, narrow), wide, strict=True):
        sizes.require_equal(result, length, *failure)


@rule(*ELEMENTWISE)
def elementwise(node: ir.Node, sizes: Assumptions) -> Shape:
    return broadcast(sizes, *map(shape, operands(node)))


@rule("Clip", "PRelu")
def with_parameters(node: ir.Node, sizes: Assumptions) -> Shape:
    for parameter in operands(node)[1:]:
        _fits_into(sizes, shape(parameter), _input(node))
    return _input(node)


@rule("CastLike", "Dropout", "com.microsoft::AllReduce", "com.microsoft::AllToAll")
def like_input(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    return [_input(node)] * len(node.outputs)


@rule("Softmax", "LogSoftmax", "tenure::Normalize")
def along_axis(node: ir.Node, sizes: Assumptions) -> Shape:
    _axis(node)
    return _input(node)


@rule("LayerNormalization", "RMSNormalization")
def layer_normalization(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    x, axis = _input(node), _axis(node)
    with_parameters(node, sizes)
    return [x, *[(*x[:axis], *[1] * (len(x) - axis))] * (len(node.outputs) - 1)]


@rule("BatchNormalization", "InstanceNormalization")
def channel_normalization(node: ir.Node, sizes: Assumptions) -> Shape:
    x, *parameters = map(shape, operands(node))
    if len(node.outputs) > 1 or len(x) < 2 or any(len(p) != 1 for p in parameters):
        raise DependsOnData
    for (count,) in parameters:
        sizes.require_equal(count, x[1], "it has ", count, " parameters for an input of shape ", x)
    return x


@rule(*REDUCTIONS, "GlobalAveragePool", "GlobalMaxPool")
def reduction(node: ir.Node, sizes: Assumptions) -> Shape:
    x, attributes = _input(node), about(node).attributes
    if node.op_type.startswith("Global"):
        axes = tuple(range(2, len(x)))
    elif listed := fixed_argument(node, "axes", 1):
        axes = axes_of(listed, len(x))
    else:
        axes = () if attributes.get("noop_with_empty_axes") else tuple(range(len(x)))
    about(node).geometry = tuple(sorted(axes))
    keep = attributes.get("keepdims", 1)
    return tuple(1 if a in axes else n for a, n in enumerate(x) if keep or a not in axes)


def _matrix_product(sizes: Assumptions, a: Shape, b: Shape) -> Shape:
    failure = "shapes ", a, " and ", b, " cannot be multiplied as matrices"
    if not a or not b:
        raise Violation(*failure)
    sizes.require_equal(a[-1], b[-2] if len(b) > 1 else b[0], *failure)
    return (*broadcast(sizes, a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])


@rule("MatMul")
def matmul(node: ir.Node, sizes: Assumptions) -> Shape:
    return _matrix_product(sizes, _input(node), _input(node, 1))


@rule("Gemm")
def gemm(node: ir.Node, sizes: Assumptions) -> Shape:
    a, b, *addends = map(shape, operands(node))
    if len(b) != 2 or (len(a) != 2 and about(node).opset < 29):
        raise Violation("it needs two matrices, but has shapes ", a, " and ", b)
    flip_a, flip_b = about(node).attributes["transA"], about(node).attributes["transB"]
    result = _matrix_product(
        sizes, (*a[:-2], *a[-2:][::-1]) if flip_a else a, b[::-1] if flip_b else b
    )
    for addend in addends:
        _fits_into(sizes, addend, result)
    return result


@rule("tenure::Attention")
def attention(node: ir.Node, sizes: Assumptions) -> Shape:
    queries, keys, values, *masks = map(shape, operands(node))
    scores = _matrix_product(sizes, queries, keys)
    for mask in masks:
        _fits_into(sizes, mask, scores)
    return _matrix_product(sizes, scores, values)


def _windows(node: ir.Node, sizes: Assumptions, kernel: Sequence[int]) -> Shape:
    x, attributes = _input(node), about(node).attributes
    names = ("strides", "dilations", "pads", "auto_pad", "ceil_mode")
    try:
        axes = slides(x[2:], kernel, **{n: attributes[n] for n in names if n in attributes})
    except ValueError as error:
        raise Violation(f"{error}, for an input of shape ", x) from None
    about(node).geometry = axes
    fewest = 1 if node.op_type == "Conv" else 0
    for axis in axes:
        sizes.require_at_least(
            axis.windows, fewest, "its window does not fit an input of shape ", x
        )
    return tuple(axis.windows for axis in axes)


@rule("Conv")
def convolution(node: ir.Node, sizes: Assumptions) -> Shape:
    x, weights, *biases = map(shape, operands(node))
    attributes = about(node).attributes
    kernel, groups = tuple(n for n in weights[2:] if isinstance(n, int)), attributes["group"]
    failure = "an input of shape ", x, " does not suit weights of ", weights, f" (group={groups})"
    if len(x) != len(weights) or len(x) < 3 or groups < 1:
        raise Violation(*failure)
    if len(kernel) != len(x) - 2:
        raise DependsOnData
    if attributes.get("kernel_shape", kernel) != kernel:
        raise Violation(
            f"kernel_shape={attributes['kernel_shape']} contradicts weights of ", weights
        )
    sizes.require_equal(x[1], weights[1] * groups, *failure)
    sizes.require_zero(weights[0] % groups, *failure)
    for bias in biases:
        failure = "a bias of shape ", bias, " does not suit weights of ", weights, ""
        sizes.require_zero(len(bias) - 1, *failure)
        sizes.require_equal(bias[0], weights[0], *failure)
    return (x[0], weights[0], *_windows(node, sizes, kernel))


@rule("MaxPool", "AveragePool")
def pooling(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    windows = _windows(node, sizes, about(node).attributes["kernel_shape"])
    return [(*_input(node)[:2], *windows)] * len(node.outputs)


@rule("Reshape")
def reshape(node: ir.Node, sizes: Assumptions) -> Shape:
    x, asked = _input(node), argument(node, "shape", 1) or ()
    failure = "a tensor of shape ", x, " cannot be reshaped to ", asked
    zero_copies = not about(node).attributes.get("allowzero")

    def length(axis: int, size: Size) -> Size | None:
        if x[axis : axis + 1] == (size,) or sizes.at_least(size, 1 if zero_copies else 0):
            return size
        if axis < len(x) and sizes.equal(size, 0):
            return x[axis]
        if sizes.equal(size, -1):
            return None
        raise Violation(*failure)

    lengths = [length(axis, size) for axis, size in enumerate(asked)]
    if lengths.count(None) > 1:
        raise Violation(*failure)
    total, given = product(x), product(n for n in lengths if n is not None)
    rest = exact_quotient(total, given)
    rest = floor_div(total, given) if rest is None else rest
    result = tuple(rest if n is None else n for n in lengths)
    sizes.require_equal(product(result), total, *failure)
    return result


@rule("Flatten")
def flatten(node: ir.Node, sizes: Assumptions) -> Shape:
    x = _input(node)
    axis = len(x) if about(node).attributes["axis"] == len(x) else _axis(node)
    return product(x[:axis]), product(x[axis:])


@rule("Squeeze")
def squeeze(node: ir.Node, sizes: Assumptions) -> Shape:
    x, listed = _input(node), fixed_argument(node, "axes", 1)
    if listed is None:
        return tuple(
            n for n in x if sizes.at_least(n, 2) or sizes.equal(n, 0) or not sizes.equal(n, 1)
        )
    axes = axes_of(listed, len(x))
    for axis in axes:
        sizes.require_equal(x[axis], 1, f"axis {axis} of shape ", x, " does not have length 1")
    return tuple(n for axis, n in enumerate(x) if axis not in axes)


@rule("Unsqueeze")
def unsqueeze(node: ir.Node, sizes: Assumptions) -> Shape:
    listed, lengths = fixed_argument(node, "axes", 1) or (), iter(_input(node))
    rank = len(_input(node)) + len(listed)
    axes = axes_of(listed, rank)
    return tuple(1 if axis in axes else next(lengths) for axis in range(rank))


@rule("Transpose")
def transpose(node: ir.Node, sizes: Assumptions) -> Shape:
    x = _input(node)
    order = tuple(about(node).attributes.get("perm", reversed(range(len(x)))))
    if sorted(order) != list(range(len(x))):
        raise Violation(f"perm={list(order)} does not reorder the axes of shape ", x)
    about(node).geometry = order
    return tuple(x[axis] for axis in order)


def _asked_shape(node: ir.Node, sizes: Assumptions, position: int) -> Shape:
    asked = argument(node, "shape", position) or ()
    for length in asked:
        sizes.require_at_least(length, 0, "the shape ", asked, " has a negative length")
    return asked


@rule("Expand")
def expand(node: ir.Node, sizes: Assumptions) -> Shape:
    return broadcast(sizes, _input(node), _asked_shape(node, sizes, 1))


@rule("ConstantOfShape")
def constant_of_shape(node: ir.Node, sizes: Assumptions) -> Shape:
    return _asked_shape(node, sizes, 0)


@rule("Range")
def arange(node: ir.Node, sizes: Assumptions) -> Shape:
    match [read_sizes(value) for value in node.inputs]:
        case [(start,), (stop,), (int(step),)] if step != 0:
            about(node).geometry = start, step
            return (_steps_between(start, stop, step),)
    raise DependsOnData


def _steps_between(start: Size, stop: Size, step: int) -> Size:
    return maximum(0, ceil_div(stop - start if step > 0 else start - stop, abs(step)))


class Cut(NamedTuple):
    """Where a slice begins on one axis. The output's shape says how long it is."""

    axis: int
    start: Size
    step: int


@rule("Slice")
def slice_(node: ir.Node, sizes: Assumptions) -> Shape:
    result = list(_input(node))
    starts, ends = argument(node, "starts", 1) or (), argument(node, "ends", 2) or ()
    axes = axes_of(fixed_argument(node, "axes", 3) or range(len(starts)), len(result))
    steps = fixed_argument(node, "steps", 4) or (1,) * len(starts)
    if not len(starts) == len(ends) == len(axes) == len(steps) or 0 in steps:
        raise Violation("its starts, ends, axes and steps differ in length, or a step is zero")

    def position(index: Size, length: Size) -> Size:
        if isinstance(index, int) and abs(index) >= _BEYOND_ANY_AXIS:
            return length if index > 0 else -1
        if bounds(index)[1] > 0 and sizes.at_least(index, 0):
            return index
        if sizes.at_least(-1, index):
            return index + length
        if sizes.equal(index, 0):
            return 0
        raise DependsOnData

    cuts = []
    for axis, first, last, step in zip(axes, starts, ends, steps, strict=True):
        length = result[axis]
        start, end = position(first, length), position(last, length)
        if step > 0:
            start, end = maximum(start, 0), minimum(end, length)
        else:
            start, end = minimum(maximum(start, 0), length - 1), maximum(end, -1)
        result[axis] = _steps_between(start, end, step)
        cuts.append(Cut(axis, clamp(start, 0, length) if isinstance(length, int) else start, step))
    about(node).geometry = cuts
    return tuple(result)


@rule("Split")
def split(node: ir.Node, sizes: Assumptions) -> list[Shape]:
    x, axis, count = _input(node), _axis(node), len(node.outputs)
    lengths = argument(node, "split", 1)
    if about(node).attributes.get("num_outputs", count) != count:
        raise Violation(f"its attribute num_outputs does not match its {count} outputs")
    if not lengths:
        share = ceil_div(x[axis], count)
        last = x[axis] - share * (count - 1) if "num_outputs" in about(node).attributes else share
        lengths = (*[share] * (count - 1), last)
    failure = f"axis {axis} of shape ", x, f" cannot be split into {count} parts of ", lengths
    sizes.require_zero(len(lengths) - count, *failure)
    sizes.require_equal(sum(lengths), x[axis], *failure)
    for length in lengths:
        sizes.require_at_least(length, 0, *failure)
    return [_with(x, axis, length) for length in lengths]


@rule("Concat")
def concat(node: ir.Node, sizes: Assumptions) -> Shape:
    parts, axis = [shape(value) for value in operands(node)], _axis(node)
    for part in parts[1:]:
        failure = "shapes ", parts[0], " and ", part, f" cannot be joined along axis {axis}"
        sizes.require_zero(len(part) - len(parts[0]), *failure)
        for a, b in zip(_with(parts[0], axis), _with(part, axis), strict=True):
            sizes.require_equal(a, b, *failure)
    return _with(parts[0], axis, sum(part[axis] for part in parts))


@rule("Pad")
def pad(node: ir.Node, sizes: Assumptions) -> Shape:
    x, pads = _input(node), argument(node, "pads", 1) or ()
    listed = fixed_argument(node, "axes", 3)
    axes = axes_of(range(len(x)) if listed is None else listed, len(x))
    if len(pads) != 2 * len(axes):
        raise Violation("pads of ", pads, " do not suit a tensor of shape ", x)
    margins = {axis: (pads[i], pads[len(axes) + i]) for i, axis in enumerate(axes)}
    about(node).geometry = [margins.get(axis, (0, 0)) for axis in range(len(x))]
    result = tuple(n + sum(margin) for n, margin in zip(x, about(node).geometry, strict=True))
    for length in result:
        sizes.require_at_least(length, 0, "pads of ", pads, " remove more than all of ", x)
    return result


@rule("com.microsoft::AllGather")
def all_gather(node: ir.Node, sizes: Assumptions) -> Shape:
    x, attributes = _input(node), about(node).attributes
    (axis,) = axes_of([attributes.get("axis", 0)], len(x))
    return _with(x, axis, x[axis] * attributes.get("group_size", 1))


@rule("Gather")
def gather(node: ir.Node, sizes: Assumptions) -> Shape:
    indices = operand(node, 1)
    assert indices is not None
    return _with(_input(node), _axis(node), *shape(indices))
