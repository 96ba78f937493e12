"""The kernels of GridSample and DeformConv, which read images at coordinates from data."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TypeAlias

from tenure.core.dtypes import FLOAT32, INT64
from tenure.jit.language import (
    Index,
    Span,
    Task,
    Tensor,
    Value,
    as_value,
    kernel,
    lattice,
    maximum,
    minimum,
    select,
    spans,
)
from tenure.jit.maths import floor, round_to_even
from tenure.providers.cpu.kernels.blocks import Block, rows, rows_of_block
from tenure.providers.cpu.kernels.windows import Window

_Tap: TypeAlias = tuple[Value, Value, Value]  # a safe pixel, whether it is inside, and its weight

_FAR = 2.0**60  # outside any image, yet finite, so that its weights are not NaN


@kernel
def grid_sample(
    task: Task,
    out: Tensor,
    x: Tensor,
    grid: Tensor,
    block: Block,
    *,
    nearest: bool,
    clamp: bool,
    align_corners: bool,
) -> None:
    """Sample images at the grid's points. A pixel outside the image reads as zero.

    `out` is (batch, points, channels), `x` is (batch, ..., channels), and `grid` is (batch, points,
    axes), with the last axis listed first.
    """

    def taps(coordinate: Value, length: Index) -> list[_Tap]:
        size = as_value(length).astype(FLOAT32)
        position = (coordinate + 1) * (size - 1) if align_corners else (coordinate + 1) * size - 1
        low, high = (0.0, size - 1) if clamp else (-_FAR, _FAR)
        return _taps(position / 2, length, low, high, nearest=nearest)

    for (image, point), start, stop in rows_of_block(task.index, out.shape, block):
        lengths = x.shape[1:-1]
        axes = [
            taps(grid[image, point, len(lengths) - 1 - a].item(), n) for a, n in enumerate(lengths)
        ]
        for span, sample in _blend(x[image], axes, start, stop):
            out[image, point].store(span, sample)


@kernel
def deform_columns(
    task: Task,
    out: Tensor,
    x: Tensor,
    offsets: Tensor,
    mask: Tensor | None,
    before: tuple[Index, ...],
    height: Index,
    *,
    window: Window,
) -> None:
    """Sample each tap of `height` windows at its offset. A pixel outside the image reads as zero.

    `out` is (batch, groups, windows..., taps, channels), `x` is (batch, groups, ..., channels),
    `offsets` is (batch, groups, windows..., taps, axes), and `mask` is like it, less the axes.
    """
    for place in rows(task.index, height, out.shape[:-2]):
        image, group, *at = place
        corner = [i * s - margin for i, s, margin in zip(at, window.strides, before, strict=True)]
        for tap, position in lattice(corner, window.dilations, window.taps):
            moves = offsets[*place, tap]
            axes = [
                _taps(as_value(regular).astype(FLOAT32) + moves[a].item(), x.shape[2 + a])
                for a, regular in enumerate(position)
            ]
            factor = 1 if mask is None else mask[*place, tap].item()
            for span, sample in _blend(x[image, group], axes, 0, out.shape[-1]):
                out[*place, tap].store(span, sample * factor)


def _taps(
    position: Value,
    length: Index,
    low: float = -_FAR,
    high: float | Value = _FAR,
    *,
    nearest: bool = False,
) -> list[_Tap]:
    """The taps around a position on an axis, once it is clamped to [low, high]."""
    position = minimum(maximum(position, low), high)
    first = round_to_even(position) if nearest else floor(position)
    weights = [as_value(1.0)] if nearest else [1 - (position - first), position - first]
    found = []
    for step, weight in enumerate(weights):
        pixel = minimum(first + step, high)
        inside = (pixel >= 0) & (pixel < as_value(length).astype(FLOAT32))
        found.append((minimum(select(inside, pixel, 0).astype(INT64), length - 1), inside, weight))
    return found


def _blend(
    image: Tensor, axes: Sequence[list[_Tap]], start: Index, stop: Index
) -> Iterator[tuple[Span, Value]]:
    """Loop over channels, yielding the weighted sum over every choice of one tap for each axis."""
    corners = []
    for corner in itertools.product(*axes):
        pixels, insides, weights = zip(*corner, strict=True)
        corners.append(
            (image[pixels], reduce(operator.and_, insides), reduce(operator.mul, weights))
        )
    for span in spans(start, stop):
        terms = (select(inside, row.load(span), 0) * weight for row, inside, weight in corners)
        yield span, reduce(operator.add, terms)
