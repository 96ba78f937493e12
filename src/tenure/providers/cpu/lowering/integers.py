"""Lowering of MatMulInteger and ConvInteger to the float32 kernels, run on words of codes.

Where the CPU can multiply bytes exactly, the input goes in as it is, and the epilogue subtracts
what the zero points added. Otherwise both sides become int16, less their zero points.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from tenure.core.dtypes import FLOAT32, INT32, DType
from tenure.graph.facts import about, dtype, facts, operand, operands, read, shape
from tenure.graph.rewrites.quantized import has_plain_zero_points, is_convolution
from tenure.jit.dots import PAIRS, Dot, byte_dot
from tenure.plan.recipes import Derived
from tenure.plan.views import View
from tenure.providers.cpu.kernels.formulas import Formula, Term
from tenure.providers.cpu.lowering import winograd
from tenure.providers.cpu.lowering.launcher import Chain, Launcher, own
from tenure.providers.cpu.lowering.products import multiply
from tenure.providers.cpu.lowering.table import Role, lowers
from tenure.providers.cpu.lowering.windows import channels_last_results, convolve
from tenure.providers.cpu.lowering.words import as_words, cast, centred_at_load, difference

_NEVER_SATURATES = -64, 64  # the range of safe weights, since 2 × 255 × 64 fits int16
_LESS_A_PRODUCT = Formula((Term("Mul", (1, 2)), Term("Sub", (0, 3))))


class _Method(NamedTuple):
    dot: Dot
    centres_weights: bool = True  # if not, the epilogue handles their zero points


def _refusal(node: ir.Node) -> str | None:
    if len(shape(operands(node)[1])) < 2:
        return "its right-hand side is a vector"
    return None if has_plain_zero_points(node) else "its zero points vary by row or by batch"


@lowers("MatMulInteger", role=Role.HEAD, refusal=_refusal, stores_any_dtype=True)
def lower_integer_matmul(node: ir.Node, launcher: Launcher) -> None:
    x, (formula, extras) = launcher.view(node), launcher.epilogue()
    results = [launcher.output(), *extras]
    if x.rank == 1:
        x, results = x.inserted(0), [view.inserted(-2) for view in results]

    def run(x: View, weights: View, results: Chain, _: View, dot: Dot) -> None:
        out, *extras = results.operands
        multiply(launcher, out, x, weights.moved(-1, -2), Chain(results.formula, extras), dot.step)

    weights = launcher.view(node, 1).moved(-2, -1)
    _lower(launcher, node, x, weights, Chain(formula, results), run)


@lowers(
    "ConvInteger", "tenure::ConvOfCodes", role=Role.HEAD, refusal=_refusal, stores_any_dtype=True
)
def lower_integer_convolution(node: ir.Node, launcher: Launcher) -> None:
    x, weights = (launcher.view(node, position).moved(1, -1) for position in (0, 1))
    groups, results = about(node).attributes["group"], channels_last_results(launcher)
    if dtype(node.outputs[0]) == FLOAT32:
        optimise = launcher.draft.optimise
        if groups == 1 and optimise and _lower_by_winograd(launcher, node, x, weights, results):
            return
        out, *extras = results.operands
        as_floats = Chain(Formula((cast(0, FLOAT32),)), [out])
        # This node stands for a model's own float arithmetic, and may round less than that.
        epilogue = results.formula.contracted(len(results.operands))
        results = as_floats.followed_by(Chain(epilogue, extras))

    def run(x: View, weights: View, results: Chain, padding: View, dot: Dot) -> None:
        x = launcher.reshaped(x, (*x.shape[:-2], groups * x.shape[-1]))
        convolve(launcher, node, x, weights, results, padding, dot.step)

    x = launcher.reshaped(x, (*x.shape[:-1], groups, weights.shape[-1]))
    _lower(launcher, node, x, weights, results, run)


def _lower(
    launcher: Launcher,
    node: ir.Node,
    x: View,
    weights: View,
    results: Chain,
    run: Callable[[View, View, Chain, View, Dot], None],
) -> None:
    """Lower a product along the last axes of `x` and `weights`. `results` has the output first.

    With x and w for the codes that the tile sees, and a and b for their zero points, `sum((x - a) *
    (w - b)) = sum(x * w) - a * sum(w - b) - b * sum(x)`.
    """
    draft, (dot, centres_weights) = launcher.draft, _method(launcher, node)
    x_zero, w_zero = _zero_point(launcher, node, 2), _zero_point(launcher, node, 3)
    x_origin = x_zero if dot is PAIRS else _origin(launcher, x.dtype, dot.left)
    w_origin: View | None = _by_filter(w_zero, weights.rank if is_convolution(node) else 2)
    words = as_words(launcher, x, x_origin, dot.left)
    padding = as_words(launcher, x_zero.broadcast((dot.codes_per_word,)), x_origin, dot.left)

    out, *extras = results.operands
    chain = Chain(Formula(), [out])  # the tile's sums replace this first operand
    if dot is not PAIRS and not _becomes_zero(operand(node, 2), x.dtype, dot.left):
        excess = draft.temporary(INT32, weights.shape[:1])
        a = difference(x_zero, x_origin, INT32, excess.shape)
        launcher.compute(a.then("Mul", _centred_sums(launcher, weights, w_zero)), excess)
        chain = chain.then("Sub", excess)
    if not centres_weights:
        w_origin = _origin(launcher, weights.dtype, dot.right)
        b, sums = draft.temporary(INT32, w_zero.shape), draft.temporary(INT32, (*out.shape[:-1], 1))
        launcher.compute(difference(w_zero, w_origin, INT32, b.shape), b)
        ones = launcher.filled(1, dot.right).broadcast((1, *weights.shape[1:]))
        ones = as_words(launcher, ones, None, dot.right)
        run(words, ones, Chain(Formula(), [sums]), padding, dot)
        factors = [view.broadcast(out.shape) for view in (b, sums)]
        chain = chain.followed_by(Chain(_LESS_A_PRODUCT, factors))
    weights = as_words(launcher, weights, w_origin, dot.right, zero_tail=True)
    run(words, weights, chain.followed_by(Chain(results.formula, extras)), padding, dot)


def _lower_by_winograd(
    launcher: Launcher, node: ir.Node, x: View, weights: View, results: Chain
) -> bool:
    """Lower to float32 Winograd if that saves products, where it is quicker than int16 pairs."""
    zero_points = _by_filter(_zero_point(launcher, node, 3), weights.rank)
    (filters, *_, channels), axes = weights.shape, about(node).geometry.slides
    assert isinstance(filters, int)  # the weights are constant
    assert isinstance(channels, int)
    filterings = winograd.choose(x.shape[0], axes, channels, filters)
    if not filterings or _method(launcher, node).dot is not PAIRS:
        return False
    images = launcher.draft.temporary(FLOAT32, x.shape)
    launcher.compute(difference(x, _zero_point(launcher, node, 2), FLOAT32, x.shape), images)
    centred = centred_at_load(launcher, weights, zero_points, FLOAT32, FLOAT32)
    assert centred is not None
    winograd.lower(launcher, images, centred.moved(0, -1), results, axes, filterings, of_codes=True)
    return True


def _method(launcher: Launcher, node: ir.Node) -> _Method:
    """Choose the dot instruction. The weights are read only if their type cannot decide it."""
    weights, zero_point = operands(node)[1], operand(node, 3)
    dot, convolves = byte_dot(launcher.target), is_convolution(node)
    varies = not all(facts(value).recipe for value in (weights, zero_point) if value)
    if dot is None or varies or (not convolves and len(shape(weights)) > 2):
        return _Method(PAIRS)
    if not dot.saturates and _becomes_zero(zero_point, dtype(weights), dot.right):
        return _Method(dot)
    codes, zeros = read(weights), read(zero_point)
    if codes is None or not codes.size:
        return _Method(PAIRS)
    by_filter = codes.reshape(len(codes), -1) if convolves else codes.T
    ends = np.stack([by_filter.min(1), by_filter.max(1)]).astype(INT32)
    ends -= 0 if zeros is None else zeros
    low, high = _NEVER_SATURATES if dot.saturates else (-128, 127)
    if low <= ends.min() and ends.max() <= high:
        return _Method(dot)
    grouped = convolves and about(node).attributes["group"] > 1
    return _Method(PAIRS) if dot.saturates or grouped else _Method(dot, centres_weights=False)


def _centred_sums(launcher: Launcher, weights: View, zero_points: View) -> View:
    source, zeros = (launcher.recipe(view, view.shape) for view in (weights, zero_points))
    assert source is not None
    recipe = Derived(INT32, source.shape[:1], own("CentredSums"), {}, (source, zeros))
    return launcher.draft.constant(recipe)


def _zero_point(launcher: Launcher, node: ir.Node, position: int) -> View:
    """The zero point at this input, as a scalar or a vector. An omitted one is 0."""
    if operand(node, position) is None:
        return launcher.filled(0, dtype(operands(node)[position - 2])).permuted(())
    view = launcher.view(node, position)
    return view.permuted(()) if view.shape == (1,) else view


def _by_filter(parameter: View, rank: int) -> View:
    """Lay a per-filter parameter along the first of `rank` axes."""
    return parameter if parameter.rank == rank else _by_filter(parameter.inserted(-1), rank)


def _origin(launcher: Launcher, source: DType, to: DType) -> View | None:
    """The offset to subtract from bytes to change their signedness, or None if it stays."""
    return None if source == to else launcher.filled(_shift(source, to), source).permuted(())


def _becomes_zero(zero_point: ir.Value | None, source: DType, to: DType) -> bool:
    zeros = np.zeros(()) if zero_point is None else read(zero_point)
    return zeros is not None and bool((zeros == _shift(source, to)).all())


def _shift(source: DType, to: DType) -> int:
    return int(np.iinfo(source).min - np.iinfo(to).min)
