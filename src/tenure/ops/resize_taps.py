"""Resizing one axis, as a table of pixels and weights, and a weighted gather."""

import math
from fractions import Fraction
from functools import partial

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import BOOL, FLOAT32, FLOAT64, INT64, Array
from tenure.ops import resize
from tenure.ops.registry import OWN_DOMAIN, reference


@reference("ResizeTaps", domain=OWN_DOMAIN, dtypes=lambda *_: (INT64, FLOAT32, BOOL))
def resize_taps(
    lengths: Array,
    factors: Array,
    *,
    taps: int,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float,
    exclude_outside: int,
) -> tuple[Array, Array, Array]:
    """Pixels and weights, each (taps, resized), and which results lie beyond the original.

    `lengths` has the original one and the resized one. `factors` has the scale, or 0 for their
    ratio, the width of the filter, and the start and the end of the region.
    """
    scale, width, start, end = map(float, factors)
    region = start, end
    original, resized = map(int, lengths)
    afford((taps, resized), FLOAT64)
    ratio = Fraction(scale) or Fraction(resized, original or 1)
    if ratio == 1 and region == (0, 1):  # such an axis stays as it is, in every mode
        pixels = np.tile(np.arange(resized), (taps, 1))
        return pixels, np.full(pixels.shape, 1 / taps, FLOAT32), np.zeros(resized, bool)
    stretch = resize.Stretch(0, original, resized, ratio)
    positions = resize.source_positions(stretch, coordinate_transformation_mode, region)
    if mode == "nearest":
        pixels, weights = resize.ROUNDINGS[nearest_mode](positions)[None], np.ones((1, resized))
    else:
        weigh = partial(resize.cubic, a=cubic_coeff_a) if mode == "cubic" else resize.tent
        pixels = np.floor(positions - RADII[mode] * width) + 1 + np.arange(taps)[:, None]
        weights = weigh(np.abs(pixels - positions) / width)
        if exclude_outside:
            weights = np.where((pixels >= 0) & (pixels < original), weights, 0)
        weights = weights / weights.sum(axis=0)
    beyond = (positions < 0) | (positions > original - 1)
    return np.clip(pixels, 0, original - 1).astype(INT64), weights.astype(FLOAT32), beyond


RADII = {"nearest": 0.5, "linear": 1, "cubic": 2}


def count_taps(mode: str, width: float) -> int:
    return math.ceil(2 * RADII[mode] * width)


@reference("Interpolate", domain=OWN_DOMAIN)
def interpolate(x: Array, pixels: Array, weights: Array, *, axis: int) -> Array:
    along = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    return np.asarray(sum(x.take(tap, axis) * w for tap, w in zip(pixels, along, strict=True)))
