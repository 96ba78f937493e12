"""Decomposes STFT, LpNormalization and LRN into simpler operators. All round differently."""

import numpy as np
import onnx_ir as ir

from tenure.core.dtypes import FLOAT32, FLOAT64
from tenure.graph.facts import about, dtype, operand, operands, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Declined, Outcome, Purpose, rewrite
from tenure.ops.signal import TILT

_MAX_FRAME = 256  # beyond it, a fast Fourier transform wins
_MAX_NEIGHBOURS = 32


@rewrite("STFT", purpose=Purpose.EXPAND)
def transform_as_convolution(node: ir.Node, patch: Patch) -> Outcome:
    x, window, (frame, step) = operands(node)[0], operand(node, 2), about(node).geometry.framing
    (batch, length), result = shape(x)[:2], shape(node.outputs[0])
    if dtype(x) != FLOAT32 or not isinstance(frame, int) or not isinstance(result[2], int):
        return None
    if frame > _MAX_FRAME:
        return Declined(f"its frame is longer than {_MAX_FRAME}")
    angles = np.outer(range(result[2]), range(frame)) % frame * (-2 * np.pi / frame)
    waves = np.stack([np.cos(angles), np.sin(angles)], axis=1).round(12)
    real = ~waves[:, 1].any(axis=1)
    waves[real, 1] = -TILT * waves[real, 0]
    basis = patch.constant(waves.reshape(-1, 1, frame), FLOAT32)
    basis = basis if window is None else patch.op("Mul", basis, window)
    spectra = patch.op("Conv", patch.reshape(x, (batch, 1, length)), basis, strides=[step])
    return patch.reshape(patch.op("Transpose", spectra, perm=[0, 2, 1]), result)


@rewrite("LpNormalization", purpose=Purpose.EXPAND)
def expand_unit_norm(node: ir.Node, patch: Patch) -> Outcome:
    (x,) = operands(node)
    if dtype(x) != FLOAT32:
        return None
    wide = patch.cast(x, FLOAT64)  # the norm may be out of float32's range
    reduction = f"ReduceL{about(node).attributes['p']}"
    norm = patch.op(reduction, wide, patch.sizes([about(node).geometry.axis]))
    zero = patch.constant(0, FLOAT64)
    gain = patch.op("Where", patch.op("Equal", norm, zero), zero, patch.op("Reciprocal", norm))
    again = patch.cast(x, FLOAT64)  # so that neither is stored
    return patch.cast(patch.op("Mul", again, gain), FLOAT32)


@rewrite("LRN", purpose=Purpose.EXPAND)
def expand_local_response(node: ir.Node, patch: Patch) -> Outcome:
    (x,), attributes = operands(node), about(node).attributes
    size, channels, axes = attributes["size"], shape(x)[1], patch.sizes([1])
    if dtype(x) != FLOAT32 or size > _MAX_NEIGHBOURS:
        return None
    margins = patch.sizes([(size - 1) // 2, size // 2])
    squares = patch.op("Pad", patch.op("Mul", x, x), margins, None, axes)
    neighbours = [patch.slice(squares, 1, first, first + channels) for first in range(size)]
    gain, bias, power = (
        patch.constant(number, FLOAT32)
        for number in (attributes["alpha"] / size, attributes["bias"], attributes["beta"])
    )
    energy = patch.op("Add", patch.op("Mul", patch.op("Sum", *neighbours), gain), bias)
    return patch.op("Div", x, patch.op("Pow", energy, power))
