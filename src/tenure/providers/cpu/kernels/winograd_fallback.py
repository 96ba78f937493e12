"""Finds the patches that Winograd's transforms would round badly, and convolves them directly.

The transforms mix a whole patch, so every output is rounded at the scale of the patch's largest
values. That is harmless only if each window of the patch holds values of about that size.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from tenure.core.dtypes import FLOAT32, INT32, INT64
from tenure.jit.language import (
    Index,
    Pointer,
    Routine,
    Span,
    Tensor,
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
    odometer,
    on_stack,
    select,
    shuffle,
    span_until,
    splat,
)
from tenure.ops.winograd import MAX_MAGNITUDE, MIN_MAGNITUDE, Filtering
from tenure.providers.cpu.kernels.tiles import multiply_tile, tiles

# The largest safe ratio of a patch's peak to the mean pixel of its weakest window, by number of
# axes. More pixels give higher per-channel peaks. Trained networks seldom reach these.
_MAX_CONTRAST = {1: 20, 2: 32}


class Magnitudes:
    """Sums of the absolute values in a patch, gathered one span of channels at a time.

    `sums` gets a vector for each pixel, weighted by the channels' lower `winograd_bounds`. A last
    vector holds each channel's peak, weighted by its upper bound.
    """

    def __init__(self, sums: Pointer, pixels: int, upper: Pointer, lower: Pointer) -> None:
        self._sums, self._pixels, self._upper, self._lower = sums, pixels, upper, lower
        self._peak, self._weights = Variable(splat(0.0)), Variable(splat(0.0))
        for number in range(pixels + 1):
            sums.store(Span(number * lanes()), 0.0)

    def begin(self, span: Span) -> None:
        self._peak.value, self._weights.value = splat(0.0), self._lower.load(span)

    def add(self, pixel: Index, x: Value) -> None:
        self._peak.value = _largest([self._peak.value, abs(x)])
        self._accumulate(pixel, abs(x), self._weights.value)

    def end(self, span: Span) -> None:
        self._accumulate(self._pixels, self._peak.value, self._upper.load(span))

    def _accumulate(self, number: Index, sizes: Value, weights: Value) -> None:
        at = Span(number * lanes())
        self._sums.store(at, multiply_add(sizes, weights, self._sums.load(at)))


@Routine
def check_patch(
    is_safe: Pointer,
    sums: Pointer,
    stride: Index,
    rows: Index,
    columns: Index,
    *,
    axes: tuple[Filtering, Filtering],
) -> None:
    """Set `is_safe` to whether the transforms may be used for a patch.

    `sums` are the `Magnitudes` of its pieces, `stride` apart. Only the first `rows` by `columns`
    windows give an output.
    """
    outer, inner = axes
    pieces = [sums + piece * stride for piece in range(inner.pieces)]

    def pixel(row: Index, column: int) -> Value:
        piece = min(column // inner.taps, inner.pieces - 1)
        number = row * inner.points + (column - piece * inner.taps)
        return pieces[piece].load(Span(number * lanes()))

    peaks = _largest([piece.load(Span(outer.points * inner.points * lanes())) for piece in pieces])
    strongest = across_lanes(operator.add, peaks).lane(0)
    in_range = (strongest == 0) | (strongest >= MIN_MAGNITUDE) & (strongest <= MAX_MAGNITUDE)
    contrast = _MAX_CONTRAST[sum(axis.points > 1 for axis in axes)]
    limit = _weakest_window(pixel, rows, columns, axes) * (contrast / (outer.length * inner.length))
    is_safe[0] = in_range & (strongest <= limit)


def _largest(sizes: Sequence[Value]) -> Value:
    """The maximum of unsigned floats, compared as integers so that NaN is the largest."""
    return reduce(maximum, [size.view(INT32) for size in sizes]).view(FLOAT32)


def _weakest_window(
    pixel: Callable[[Index, int], Value],
    rows: Index,
    columns: Index,
    axes: tuple[Filtering, Filtering],
) -> Value:
    """The smallest sum over any window of a patch, given a vector for each pixel.

    A window counts as twice its even or its odd channels, whichever is less. Otherwise one large
    value could make it seem strong, though the weight for that value may be near zero.
    """
    outer, inner = axes
    weakest = Variable(splat(math.inf))
    for row in loop(rows):
        by_column = [
            reduce(operator.add, [pixel(row + tap, column) for tap in range(outer.length)])
            for column in range(inner.outputs + inner.length - 1)
        ]
        for column in range(inner.outputs):
            window = _by_parity(reduce(operator.add, by_column[column : column + inner.length]))
            counted = select(as_value(columns) > column, window, math.inf)
            weakest.value = minimum(weakest.value, counted)
    return 2 * minimum(weakest.value.lane(0), weakest.value.lane(1))


def _by_parity(vector: Value) -> Value:
    """Sum the even lanes into every even lane, and the odd lanes into every odd one."""
    for level in range(1, lanes().bit_length() - 1):
        vector += shuffle(vector, None, [lane ^ (1 << level) for lane in range(lanes())])
    return vector


def pack_panel(panel: Pointer, weights: Tensor, first: Index, width: int) -> None:
    """Pack `width` filters from `first` on, of (taps..., channels, filters), as (depth, width)."""
    *taps, channels, filters = weights.shape
    for channel in loop(channels):
        for number, tap in odometer(0, math.prod(taps), taps):
            source, row = weights[*tap, channel].after(first), number * channels + channel
            for column in loop(0, width, lanes()):
                vector = source.load(span_until(column, filters - first))
                (panel + row * width).store(Span(column), vector)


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
    """Convolve a patch, given as a table of pixels, directly with a panel of plain weights."""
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
