"""Convolution and pooling over channels-last images with any number of spatial axes.

Padding, stride and dilation live in a table of pointers to pixels, which each task fills for its
own windows. So there is neither an im2col matrix nor a padded copy.
"""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from tenure.core.dtypes import FLOAT32
from tenure.jit.language import (
    Index,
    Pointer,
    Task,
    Tensor,
    Value,
    Variable,
    as_value,
    choose,
    kernel,
    loop,
    minimum,
    multiply_add,
    spans,
    splat,
    unravel,
)
from tenure.providers.cpu.kernels.formulas import Formula, larger
from tenure.providers.cpu.kernels.matmul import Panelling, Rows, multiply_block

_MOST_UNROLLED_TAPS = 9


class Window(NamedTuple):
    """Each field has an entry per spatial axis."""

    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]


class _Tap(NamedTuple):
    number: Index
    position: tuple[Index, ...]  # which may lie in the padding


@kernel
def convolve(
    task: Task,
    out: Tensor,
    images: Tensor,
    panels: Tensor,
    operands: tuple[Tensor, ...],
    block: tuple[Index, Index],
    grid: tuple[Index, ...],
    before: tuple[Index, ...],
    zeros: Tensor,
    tables: Tensor,
    *,
    window: Window,
    epilogue: Formula,
    panelling: Panelling,
) -> None:
    """`out` is (groups, pixels, filters) and `images` is (groups, batch, spatial..., channels).

    `grid` is the shape of the pixels, and `before` is the padding in front of each spatial axis.
    """

    def find_rows(group: tuple[Index, ...], first: Index, count: Index) -> Rows:
        table, image = tables[task.thread].start, images[group]
        for row in loop(count):
            sample, *pixel = unravel(first + row, grid)
            for tap in _taps(window, pixel, before):
                table.store_pointer(tap.number * count + row, _pixel(image[sample], tap, zeros))
        return Rows(table, count, math.prod(window.taps), images.shape[-1])

    multiply_block(task, out, find_rows, panels, operands, block, epilogue, panelling)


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
) -> None:
    """Each channel on its own: max pooling, average pooling, or depthwise convolution.

    `out` is (pixels, channels) and `weights` is (taps, channels). An average divides by the
    number of taps within `counted`, which gives a range of positions for each spatial axis.
    """
    table, taps = tables[task.thread].start, math.prod(window.taps)
    for row in loop(task.index * height, minimum((task.index + 1) * height, out.shape[0])):
        sample, *pixel = unravel(row, grid)
        count = Variable(0.0)
        for tap in _taps(window, pixel, before):
            table.store_pointer(tap.number, _pixel(images[sample], tap, padding))
            if counted:
                count.value += within(tap.position, counted).astype(FLOAT32)
        target, sources = out[row], [operand[row] for operand in operands]
        for span in spans(out.shape[1]):
            total = Variable(splat(-math.inf if take_max else 0.0))
            for number in range(taps) if taps <= _MOST_UNROLLED_TAPS else loop(taps):
                x = table.load_pointer(number, FLOAT32).load(span)
                if weights is not None:
                    total.value = multiply_add(x, weights[number].load(span), total.value)
                else:
                    total.value = larger(total.value, x) if take_max else total.value + x
            result = total.value / count.value if counted else total.value
            target.store(span, epilogue(task, span, sources, result))


def _taps(window: Window, pixel: Sequence[Index], before: Sequence[Index]) -> Iterator[_Tap]:
    """Loop over one window, with one nested loop per axis."""

    def inner(axis: int, outer: _Tap) -> Iterator[_Tap]:
        if axis == len(pixel):
            yield outer
            return
        corner = pixel[axis] * window.strides[axis] - before[axis]
        for tap in loop(window.taps[axis]):
            position = (*outer.position, corner + tap * window.dilations[axis])
            yield from inner(axis + 1, _Tap(outer.number * window.taps[axis] + tap, position))

    return inner(0, _Tap(0, ()))


def _pixel(image: Tensor, tap: _Tap, padding: Tensor) -> Pointer:
    inside = within(tap.position, [(0, length) for length in image.shape[:-1]])
    return choose(inside, image[tap.position].start, padding.start)


def within(position: Sequence[Index], ranges: Sequence[tuple[Index, Index]]) -> Value:
    tests = [
        (as_value(at) >= low) & (as_value(at) < high)
        for at, (low, high) in zip(position, ranges, strict=True)
    ]
    return reduce(Value.__and__, tests)
