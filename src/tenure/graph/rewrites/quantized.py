"""The standard's quantised operators on the float32 kernels. All of these are exact."""

import numpy as np
import onnx_ir as ir

from tenure.core.dtypes import CODES, FLOAT32, INT32, DType
from tenure.core.sizes import Shape, product
from tenure.graph.facts import about, dtype, operand, operands, read, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Declined, Outcome, Purpose, rewrite

EXPAND = Purpose.EXPAND

_BYTES = (np.dtype(np.uint8), np.dtype(np.int8))
_CODES = (*_BYTES, np.dtype(np.uint16), np.dtype(np.int16))
_WIDEST_STEP = 255  # from a zero point to a code
_WHOLE_UP_TO = 2**24  # in float32
_MAY_ROUND = Declined("float32 might round its sums")


@rewrite("DequantizeLinear", purpose=EXPAND)
def expand_dequantize(node: ir.Node, patch: Patch) -> Outcome:
    x, scale, *zero_points = operands(node)
    if dtype(x) not in _CODES or (form := _parameter_form(node, node.outputs[0])) is None:
        return None
    steps = _as_float(patch, x)
    for zero_point in zero_points:
        steps = patch.op("Sub", steps, _as_float(patch, patch.reshape(zero_point, form)))
    return patch.op("Mul", steps, patch.reshape(scale, form))


@rewrite("QuantizeLinear", purpose=EXPAND)
def expand_quantize(node: ir.Node, patch: Patch) -> Outcome:
    (x, scale, *_), result = operands(node), dtype(node.outputs[0])
    if result not in _CODES or (form := _parameter_form(node, x)) is None:
        return None
    steps = patch.op("Div", x, patch.reshape(scale, form))
    zero_point = operand(node, 2)
    return _encoded(patch, steps, zero_point and patch.reshape(zero_point, form), result)


def _parameter_form(node: ir.Node, real: ir.Value) -> Shape | None:
    """The shape in which its scale and zero point broadcast, if float32 and not blocked."""
    (x, scale, *_), attributes = operands(node), about(node).attributes
    if (dtype(real), dtype(scale)) != (FLOAT32, FLOAT32) or attributes.get("block_size"):
        return None
    if attributes.get("precision", 0) not in (0, CODES[FLOAT32]):
        return None
    if all(map(_is_single, operands(node)[1:])):
        return ()
    axis, rank = attributes.get("axis", 1), len(shape(x))
    if not -rank <= axis < rank or any(shape(p) != (shape(x)[axis],) for p in operands(node)[1:]):
        return None
    return (shape(x)[axis], *[1] * (rank - 1 - axis % rank))


@rewrite("MatMulInteger", "ConvInteger", purpose=EXPAND)
def expand_integer_product(node: ir.Node, patch: Patch) -> Outcome:
    x, weights, *_ = operands(node)
    return _totals(node, patch, x, operand(node, 2), weights, operand(node, 3))


@rewrite("QLinearMatMul", "QLinearConv", purpose=EXPAND)
def expand_quantized_product(node: ir.Node, patch: Patch) -> Outcome:
    x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero, *biases = operands(node)
    if {*map(dtype, (x_scale, w_scale, y_scale))} != {FLOAT32} or dtype(y_zero) not in _BYTES:
        return None
    if not all(map(_is_single, (x_scale, y_scale, y_zero))):
        return None
    if not all(_suits_filters(node, weights, parameter) for parameter in (w_scale, *biases)):
        return None
    totals = _totals(node, patch, x, x_zero, weights, w_zero)
    if not isinstance(totals, ir.Value):
        return totals
    trailing = [1] * (len(shape(x)) - 2 if _is_convolution(node) else 0)

    def spread(parameter: ir.Value) -> ir.Value:
        form = () if _is_single(parameter) else (*shape(parameter), *trailing)
        return patch.reshape(parameter, form)

    for bias in biases:
        totals = patch.op("Add", totals, spread(bias))
    factor = patch.op("Div", patch.op("Mul", spread(x_scale), spread(w_scale)), spread(y_scale))
    steps = patch.op("Mul", _as_float(patch, totals), factor)
    return _encoded(patch, steps, spread(y_zero), dtype(y_zero))


def _totals(
    node: ir.Node,
    patch: Patch,
    x: ir.Value,
    x_zero: ir.Value | None,
    weights: ir.Value,
    w_zero: ir.Value | None,
) -> Outcome:
    """The int32 sums of products of the codes less their zero points."""
    if dtype(x) not in _BYTES or dtype(weights) not in _BYTES or len(shape(weights)) < 2:
        return None
    if (x_zero and not _is_single(x_zero)) or (
        w_zero and not _suits_filters(node, weights, w_zero)
    ):
        return None
    if not _sums_stay_whole(patch, weights, w_zero, _is_convolution(node)):
        return _MAY_ROUND

    def centred(codes: ir.Value, zero_point: ir.Value | None) -> ir.Value:
        form = shape(zero_point) if zero_point else ()
        ones = patch.op("Expand", patch.constant(1, FLOAT32), patch.sizes(form))
        axis = 0 if _is_convolution(node) else -1
        return patch.op("DequantizeLinear", codes, ones, zero_point, axis=axis)

    operator = "Conv" if _is_convolution(node) else "MatMul"
    factors = centred(x, x_zero), centred(weights, w_zero)
    return patch.op("Cast", patch.op(operator, *factors, **about(node).attributes), to=CODES[INT32])


def _sums_stay_whole(
    patch: Patch, weights: ir.Value, zero_point: ir.Value | None, convolves: bool
) -> bool:
    """Whether no partial sum can pass 2 ** 24, for any input and in any order."""
    depth = product(shape(weights)[1:]) if convolves else shape(weights)[-2]
    if patch.assume.at_least(_WHOLE_UP_TO // _WIDEST_STEP**2, depth):
        return True
    codes, zeros = read(weights), np.zeros(()) if zero_point is None else read(zero_point)
    if codes is None or zeros is None or not codes.size:
        return False
    columns = codes.reshape(len(codes), -1).T if convolves else codes
    steps = columns.astype(np.int16) - zeros.astype(np.int16)
    # An input's steps up and down add up to 255, so the heavier sign alone is the worst case.
    heaviest = max(steps.clip(min=0).sum(-2).max(), -steps.clip(max=0).sum(-2).min())
    return bool(heaviest * _WIDEST_STEP <= _WHOLE_UP_TO)


@rewrite("MaxPool", purpose=EXPAND)
def expand_byte_max_pool(node: ir.Node, patch: Patch) -> Outcome:
    (x,) = operands(node)
    if dtype(x) not in _BYTES:
        return None
    peaks = patch.op("MaxPool", _as_float(patch, x), **about(node).attributes)
    lowest = patch.constant(np.iinfo(dtype(x)).min, FLOAT32)  # for a window of nothing but padding
    return patch.op("Cast", patch.op("Max", peaks, lowest), to=CODES[dtype(x)])


def _encoded(patch: Patch, steps: ir.Value, zero_point: ir.Value | None, to: DType) -> ir.Value:
    """NaN gets the lowest code."""
    codes = patch.op("Round", steps)
    if zero_point is not None:
        codes = patch.op("Add", codes, _as_float(patch, zero_point))
    low, high = (patch.constant(end, FLOAT32) for end in (np.iinfo(to).min, np.iinfo(to).max))
    codes = patch.op("Where", patch.op("Greater", codes, low), patch.op("Min", codes, high), low)
    return patch.op("Cast", codes, to=CODES[to])


def _as_float(patch: Patch, codes: ir.Value) -> ir.Value:
    return patch.op("Cast", codes, to=CODES[FLOAT32])


def _is_single(parameter: ir.Value) -> bool:
    return shape(parameter) in ((), (1,))


def _suits_filters(node: ir.Node, weights: ir.Value, parameter: ir.Value) -> bool:
    """Whether it is one number, or one for each filter or column."""
    count = shape(weights)[:1] if _is_convolution(node) else shape(weights)[1:][-1:]
    return _is_single(parameter) or shape(parameter) == count


def _is_convolution(node: ir.Node) -> bool:
    return "Conv" in node.op_type
