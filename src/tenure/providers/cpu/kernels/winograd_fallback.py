"""Finds the patches that Winograd's transforms would round badly, and convolves them directly.

The transforms mix a whole patch, so every output is rounded at the scale of the patch's largest
values. That is harmless only if each window of the patch holds values of about that size.
"""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from tenure.core.dtypes import FLOAT32, INT32, INT64
from tenure.jit.language import (
    Index,
    Pointer,
    Routine,
    Span,
    Value,
    Variable,
    across_lanes,
    as_value,
    lanes,
    lattice,
    loop,
    maximum,
    minimum,
    multiply_add,
    on_stack,
    select,
    shuffle,
    spans,
    splat,
)
from tenure.ops.winograd import MAX_MAGNITUDE, MIN_MAGNITUDE, Filtering
from tenure.providers.cpu.kernels.tiles import multiply_tile, tiles

# Of a patch's peak over the mean pixel of its weakest window. Trained networks seldom reach it.
_MAX_CONTRAST = 24


@Routine
def check_patch(
    is_safe: Pointer,
    pixels: Pointer,
    upper: Pointer,
    lower: Pointer,
    channels: Index,
    rows: Index,
    columns: Index,
    *,
    axes: tuple[Filtering, Filtering],
) -> None:
    """Set `is_safe` to whether the transforms may be used for a table of a patch's pixels.

    `upper` and `lower` are the channels' `winograd_bounds`. Only the first `rows` by `columns`
    windows give an output.
    """
    outer, inner = axes
    magnitudes = on_stack(FLOAT32, outer.extent * inner.extent * lanes())
    peaks = Variable(splat(0.0))
    for _, (line, piece) in lattice(
        (0, 0), (inner.extent, inner.taps), (outer.extent, inner.pieces)
    ):
        first = line + piece
        starts = [pixels.load_pointer(first + n, FLOAT32) for n in range(inner.points)]
        peak, totals = Variable(splat(0.0)), [Variable(splat(0.0)) for _ in starts]
        for span in spans(channels):
            sizes = [abs(start.load(span)) for start in starts]
            peak.value = multiply_add(_largest(sizes), upper.load(span), peak.value)
            for total, size in zip(totals, sizes, strict=True):
                total.value = multiply_add(size, lower.load(span), total.value)
        peaks.value = _largest([peaks.value, peak.value])
        for n, total in enumerate(totals):
            magnitudes.store(Span((first + n) * lanes()), total.value)

    strongest = across_lanes(operator.add, peaks.value).lane(0)
    weakest = _weakest_window(magnitudes, rows, columns, axes)
    in_range = (strongest == 0) | (strongest >= MIN_MAGNITUDE) & (strongest <= MAX_MAGNITUDE)
    limit = weakest * (_MAX_CONTRAST / (outer.length * inner.length))
    is_safe[0] = in_range & (strongest <= limit)


def _largest(sizes: Sequence[Value]) -> Value:
    """Of floats without a sign. As integers they keep their order, and NaN is the largest."""
    return reduce(maximum, [size.view(INT32) for size in sizes]).view(FLOAT32)


def _weakest_window(
    magnitudes: Pointer, rows: Index, columns: Index, axes: tuple[Filtering, Filtering]
) -> Value:
    """The least sum over a window, of a vector for each pixel.

    A window counts as twice its even or its odd channels, whichever is less. Otherwise one large
    value could make it seem strong, though the weight that meets that value may be near zero.
    """
    outer, inner = axes
    weakest = Variable(splat(math.inf))
    for row in loop(rows):
        lines = [magnitudes + (row + tap) * inner.extent * lanes() for tap in range(outer.length)]
        by_column = [
            reduce(operator.add, [line.load(Span(column * lanes())) for line in lines])
            for column in range(inner.outputs + inner.length - 1)
        ]
        for column in range(inner.outputs):
            window = _by_parity(reduce(operator.add, by_column[column : column + inner.length]))
            counted = select(as_value(columns) > column, window, math.inf)
            weakest.value = minimum(weakest.value, counted)
    return 2 * minimum(weakest.value.lane(0), weakest.value.lane(1))


def _by_parity(vector: Value) -> Value:
    """The sum of the even lanes in each of those, and likewise for the odd ones."""
    for level in range(1, lanes().bit_length() - 1):
        vector += shuffle(vector, None, [lane ^ (1 << level) for lane in range(lanes())])
    return vector


@Routine
def convolve_patch(
    out: Pointer,
    pixels: Pointer,
    channels: Index,
    panel: Pointer,
    *,
    axes: tuple[Filtering, Filtering],
    vectors: int,
) -> None:
    """From a table of a patch's pixels to its outputs, end to end, by a panel of plain weights."""
    steps, counts = (axes[1].extent, 1), [axis.outputs for axis in axes]
    lengths, outputs = [axis.length for axis in axes], math.prod(counts)
    table = on_stack(INT64, math.prod(lengths) * outputs)
    for tap, corner in lattice((0, 0), steps, lengths):
        for output, (line, column) in lattice(corner, steps, counts):
            table[tap * outputs + output] = pixels[line + column]
    for first, height in tiles(outputs):
        rows = table + first, outputs, math.prod(lengths), channels
        multiply_tile(
            out + first * vectors * lanes(), height, *rows, panel, panel, 0, vectors=vectors
        )
