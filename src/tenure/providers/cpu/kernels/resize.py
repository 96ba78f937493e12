"""The pixel and weight tables for resizing an axis whose length is known only at run time.

Positions are rounded exactly as in the reference operator, so that both break a tie between two
pixels the same way.
"""

from collections.abc import Callable
from functools import reduce
from operator import add

from tenure.core.dtypes import FLOAT32, FLOAT64, INT64
from tenure.jit.language import (
    Index,
    Task,
    Tensor,
    Value,
    as_value,
    constant,
    kernel,
    lane_numbers,
    maximum,
    minimum,
    select,
    spans,
)
from tenure.jit.maths import ceil, floor
from tenure.ops.resize_taps import CROP_GRID, FLOAT32_OFFSETS, MAX_FLOAT32_LENGTH, RADII
from tenure.providers.cpu.kernels.blocks import Block, rows_of_block

_ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda position: ceil(position - 0.5),
    "round_prefer_ceil": lambda position: floor(position + 0.5),
    "floor": floor,
    "ceil": ceil,
}


@kernel
def resize_taps(
    task: Task,
    pixels: Tensor,
    weights: Tensor,
    beyond: Tensor,
    factors: Tensor,
    original: Index,
    block: Block,
    *,
    taps: int,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
) -> None:
    """Fill `pixels` and `weights`, (taps, resized), and flag results `beyond` the original."""
    numerator, denominator, width, start, end = (factors[i].item() for i in range(5))
    old, new = (as_value(length).astype(FLOAT64) for length in (original, beyond.shape[0]))
    scale = select(numerator == 0, new, numerator), select(numerator == 0, old, denominator)
    unchanged = (scale[0] == scale[1]) & (start == 0) & (end == 1)
    offset = FLOAT32_OFFSETS.get((coordinate_transformation_mode, nearest_mode))
    for _, first, stop in rows_of_block(task.index, beyond.shape, block):
        for span in spans(first, stop):
            i = (lane_numbers() + span.start).astype(FLOAT64)
            position = _position(i, old, new, scale, start, end, coordinate_transformation_mode)
            beyond.store(span, (position < 0) | (position > old - 1))
            if mode == "nearest":
                nearest = _ROUNDINGS[nearest_mode](position)
                if offset is not None:
                    product = (i + offset).astype(FLOAT32) * (scale[1] / scale[0]).astype(FLOAT32)
                    is_short = maximum(old, new) <= MAX_FLOAT32_LENGTH
                    nearest = select(is_short, floor(product.astype(FLOAT64)), nearest)
                chosen, shares = [nearest], [constant(1, FLOAT64)]
            else:
                lowest = floor(position - width * RADII[mode]) + 1
                chosen = [lowest + tap for tap in range(taps)]
                shares = [_weight(abs(p - position) / width, mode, cubic_coeff_a) for p in chosen]
            if exclude_outside and mode != "nearest":
                inside = ((pixel >= 0) & (pixel < old) for pixel in chosen)
                shares = [select(ok, share, 0) for ok, share in zip(inside, shares, strict=True)]
            total = reduce(add, shares)
            for tap, (pixel, share) in enumerate(zip(chosen, shares, strict=True)):
                index = minimum(select(unchanged, i, pixel), old).astype(INT64)
                pixels[tap].store(span, maximum(minimum(index, original - 1), 0))
                weights[tap].store(
                    span, select(unchanged, 1 / taps, share / total).astype(weights.dtype)
                )


def _position(
    i: Value,
    old: Value,
    new: Value,
    scale: tuple[Value, Value],
    start: Value,
    end: Value,
    transformation: str,
) -> Value:
    def unscaled(coordinate: Value) -> Value:
        return coordinate * scale[1] / scale[0]

    match transformation:
        case "asymmetric":
            return unscaled(i)
        case "tf_half_pixel_for_nn":
            return unscaled(i + 0.5)
        case "half_pixel_symmetric":
            return unscaled(i + 0.5 - new / 2) + (old - 1) / 2
        case "pytorch_half_pixel":
            return select(new == 1, 0, unscaled(i + 0.5) - 0.5)
        case "align_corners":
            return select(new == 1, 0, i * (old - 1) / (new - 1))
        case "tf_crop_and_resize":
            first, last = start * (old - 1), end * (old - 1)
            spaced = select(i == new - 1, last, i * ((last - first) / (new - 1)) + first)
            return floor(select(new == 1, (first + last) / 2, spaced) * CROP_GRID + 0.5) / CROP_GRID
    return unscaled(i + 0.5) - 0.5


def _weight(distance: Value, mode: str, a: float) -> Value:
    if mode == "linear":
        return maximum(1 - distance, 0)
    near = (distance * (a + 2) - (a + 3)) * (distance * distance) + 1
    far = (distance - 1) * a * ((distance - 2) * (distance - 2))
    return select(distance <= 1, near, select(distance < 2, far, 0))
