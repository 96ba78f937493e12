"""Convolution and pooling over channels-last images with any number of spatial axes.

Padding, stride and dilation live in a table of pointers to pixels, which each task fills for its
own windows. So there is neither an im2col matrix nor a padded copy.
"""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from tenure.core.dtypes import FLOAT32
from tenure.jit.language import (
    Index,
    Pointer,
    Routine,
    Span,
    Task,
    Tensor,
    Value,
    Variable,
    as_value,
    ceil_div,
    kernel,
    lane_numbers,
    lanes,
    lattice,
    loop,
    maximum,
    minimum,
    multiply_add,
    on_stack,
    repeat,
    select,
    shuffle,
    span_until,
    spans,
    splat,
    unravel,
    within,
)
from tenure.providers.cpu.kernels.blocks import Block
from tenure.providers.cpu.kernels.formulas import Formula, larger
from tenure.providers.cpu.kernels.matmul import PanelLayout, multiply_block
from tenure.providers.cpu.kernels.tiles import LINE, Rows

SLIDE_PIXELS = 7  # pixels that share each loaded weight; image sizes are often multiples of 7
_SLIDE_CHANNELS = 128


class Window(NamedTuple):
    """The shape of a sliding window, with one entry per spatial axis in each field."""

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]


class Grouping(NamedTuple):
    """The channels and filters per group, in a convolution with several groups in each vector."""

    channels: int = 1
    filters: int = 1


@kernel
def convolve(
    task: Task,
    out: Tensor,
    images: Tensor,
    panels: Tensor,
    operands: tuple[Tensor, ...],
    block: Block,
    grid: tuple[Index, ...],
    before: tuple[Index, ...],
    zeros: Tensor,
    tables: Tensor,
    *,
    window: Window,
    epilogue: Formula,
    panel_layout: PanelLayout,
) -> None:
    """Convolve as a matrix product of windows and packed filters, and apply the epilogue.

    `out` is (groups, pixels, filters) and `images` is (groups, batch, spatial..., channels). `grid`
    is the shape of the pixels, and `before` is the padding in front of each spatial axis.
    """

    def find_rows(group: tuple[Index, ...], first: Index, count: Index) -> Rows:
        table = tables[task.thread].start
        _find_pixels(table, first, count, images[group], grid, before, zeros, window)
        return Rows(table, count + lanes(), math.prod(window.taps), images.shape[-1])

    multiply_block(task, out, find_rows, panels, operands, block, epilogue, panel_layout)


@kernel
def slide(
    task: Task,
    out: Tensor,
    images: Tensor,
    weights: Tensor | None,
    operands: tuple[Tensor, ...],
    height: Index,
    grid: tuple[Index, ...],
    before: tuple[Index, ...],
    counted: tuple[tuple[Index, Index], ...],
    padding: Tensor,
    tables: Tensor,
    *,
    window: Window,
    epilogue: Formula,
    take_max: bool,
    grouping: Grouping,
    prefetches: bool,
) -> None:
    """Compute a pooling, or a convolution whose filters each read one channel or only a few.

    `out` is (pixels, filters) and `weights` is (taps, channels of a group, filters). An average
    divides by the number of taps within `counted`, a range of positions for each spatial axis.
    """
    table, top, filters = tables[task.thread].start, task.index * height, out.shape[1]
    count = minimum(height, out.shape[0] - top)
    totals = on_stack(FLOAT32, SLIDE_PIXELS * _SLIDE_CHANNELS)
    _find_pixels(table, top, count, images, grid, before, padding, window)
    for first in loop(0, count, SLIDE_PIXELS):
        for edge in loop(0, filters, _SLIDE_CHANNELS):
            width = minimum(filters - edge, _SLIDE_CHANNELS)
            for row in loop(SLIDE_PIXELS if prefetches else 0):
                for column in loop(0, width, LINE):
                    out[top + first + row, edge + column].start.prefetch()
            _slide_tile(
                totals,
                table + first,
                count + lanes(),
                count - first - 1,
                math.prod(window.taps),
                (weights or padding).start,
                filters,
                edge,
                width,
                how="weigh" if weights else "max" if take_max else "sum",
                grouping=grouping,
                prefetches=prefetches,
            )
            for row in loop(minimum(SLIDE_PIXELS, count - first)):
                pixel = top + first + row
                target, *sources = (tensor[pixel].after(edge) for tensor in (out, *operands))
                share = _taps_within(counted, window, pixel, grid, before) if counted else None
                for span in spans(width):
                    total = (totals + row * _SLIDE_CHANNELS).load(Span(span.start))
                    result = total if share is None else total / share
                    target.store(span, epilogue(task, span, sources, result))


@Routine
def _slide_tile(
    totals: Pointer,
    table: Pointer,
    pitch: Index,
    last: Index,
    taps: Index,
    weights: Pointer,
    filters: Index,
    edge: Index,
    width: Index,
    *,
    how: Literal["weigh", "sum", "max"],
    grouping: Grouping,
    prefetches: bool,
) -> None:
    """Compute a few pixels by `width` filters from `edge` on. Pixels beyond `last` repeat it."""
    rows = [table + minimum(row, last) for row in range(SLIDE_PIXELS)]
    channels, each = filters // grouping.filters * grouping.channels, grouping.channels
    for span in spans(edge, edge + width):
        read = span
        if grouping.channels != grouping.filters:
            read = span_until(span.start // grouping.filters * each, channels)
        sums = [Variable(splat(-math.inf if how == "max" else 0.0)) for _ in rows]
        for tap in loop(taps):
            pixels = [row.load_pointer(tap * pitch, FLOAT32).load(read) for row in rows]
            for channel in range(each):
                picks = [lane // grouping.filters * each + channel for lane in range(lanes())]
                if how == "weigh":
                    weight = (weights + (tap * each + channel) * filters).load(span)
                for total, x in zip(sums, pixels, strict=True):
                    if how == "weigh":
                        total.value = multiply_add(shuffle(x, None, picks), weight, total.value)
                    else:
                        total.value = larger(total.value, x) if how == "max" else total.value + x
        # Only the last tap reads pixels that no earlier window has brought into the cache.
        for row in range(SLIDE_PIXELS, 2 * SLIDE_PIXELS) if prefetches else ():
            later = table.load_pointer((taps - 1) * pitch + minimum(row, last), FLOAT32)
            (later + read.start).prefetch()
        for row, total in enumerate(sums):
            (totals + row * _SLIDE_CHANNELS).store(Span(span.start - edge), total.value)


def _find_pixels(
    table: Pointer,
    first: Index,
    count: Index,
    images: Tensor,
    grid: Sequence[Index],
    before: Sequence[Index],
    padding: Tensor,
    window: Window,
) -> None:
    """Point entry `tap * (count + lanes) + i` of `table` at that tap of window `first + i`.

    Consecutive windows along the last axis are handled a vector at a time.
    """
    done, (*lengths, length) = Variable(0), images.shape[1:-1]
    with repeat() as leave_if:
        sample, *line, start = unravel(first + done.value, grid)
        places = zip((*line, lane_numbers() + start), window.strides, before, strict=True)
        *corner, corners = (at * stride - margin for at, stride, margin in places)
        for number, position in lattice(corner, window.dilations[:-1], window.taps[:-1]):
            pixels = images[sample, *position]
            line_exists = within(position, lengths)
            for tap in loop(window.taps[-1]):
                at = corners + tap * window.dilations[-1]
                addresses = at * (pixels.strides[0] * FLOAT32.itemsize) + pixels.start.address
                exists = within([at], [select(line_exists, length, 0)])
                row = table + (number * window.taps[-1] + tap) * (count + lanes())
                row.store(Span(done.value), select(exists, addresses, padding.start.address))
        done.value += minimum(grid[-1] - start, lanes())
        leave_if(done.value >= count)


def _taps_within(
    ranges: Sequence[tuple[Index, Index]],
    window: Window,
    pixel: Index,
    grid: Sequence[Index],
    before: Sequence[Index],
) -> Value:
    total, (_, *place) = as_value(1), unravel(pixel, grid)
    for (low, high), at, margin, *axis in zip(ranges, place, before, *window, strict=True):
        taps, stride, dilation = axis
        first, stop = steps_within(low, high, at * stride - margin, dilation, taps)
        total *= stop - first
    return total.astype(FLOAT32)


def steps_within(
    low: Index, high: Index, origin: Index, step: Index, count: Index
) -> tuple[Index, Index]:
    """The start and stop of those i in `range(count)` with `low <= origin + i * step < high`."""
    first, stop = (minimum(ceil_div(maximum(end - origin, 0), step), count) for end in (low, high))
    return first, stop
