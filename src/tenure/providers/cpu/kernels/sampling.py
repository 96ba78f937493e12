"""The GridSample kernel, which reads images at coordinates that come from data."""

import itertools
import operator
from functools import reduce

from tenure.core.dtypes import FLOAT32, INT64
from tenure.jit.language import (
    Index,
    Task,
    Tensor,
    Value,
    as_value,
    kernel,
    maximum,
    minimum,
    select,
    spans,
)
from tenure.jit.maths import floor, round_to_even
from tenure.providers.cpu.kernels.blocks import Block, rows_of_block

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

    def taps(coordinate: Value, length: Index) -> list[tuple[Value, Value, Value]]:
        """The taps on an axis: a safe pixel to read, whether it is inside, and its weight."""
        size = as_value(length).astype(FLOAT32)
        position = (coordinate + 1) * (size - 1) if align_corners else (coordinate + 1) * size - 1
        low, high = (0.0, size - 1) if clamp else (-_FAR, _FAR)
        position = minimum(maximum(position / 2, low), high)
        first = round_to_even(position) if nearest else floor(position)
        weights = [as_value(1.0)] if nearest else [1 - (position - first), position - first]
        found = []
        for step, weight in enumerate(weights):
            pixel = minimum(first + step, high)
            inside = (pixel >= 0) & (pixel < size)
            found.append(
                (minimum(select(inside, pixel, 0).astype(INT64), length - 1), inside, weight)
            )
        return found

    for (image, point), start, stop in rows_of_block(task.index, out.shape, block):
        lengths = x.shape[1:-1]
        axes = [
            taps(grid[image, point, len(lengths) - 1 - a].item(), n) for a, n in enumerate(lengths)
        ]
        corners = []
        for corner in itertools.product(*axes):
            pixels, insides, weights = zip(*corner, strict=True)
            corners.append(
                (x[image, *pixels], reduce(operator.and_, insides), reduce(operator.mul, weights))
            )
        for span in spans(start, stop):
            terms = (select(inside, row.load(span), 0) * weight for row, inside, weight in corners)
            out[image, point].store(span, reduce(operator.add, terms))
