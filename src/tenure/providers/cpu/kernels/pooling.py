"""The kernel for a MaxPool that also gives the index of each maximum."""

import math

import numpy as np

from tenure.core.dtypes import FLOAT32
from tenure.jit.language import (
    Index,
    Task,
    Tensor,
    Variable,
    kernel,
    lane_numbers,
    select,
    spans,
    splat,
)
from tenure.jit.maths import is_nan
from tenure.providers.cpu.kernels.blocks import Block, nested_loops, rows_of_block
from tenure.providers.cpu.kernels.windows import Window, steps_within


@kernel
def max_pool_with_indices(
    task: Task,
    peaks: Tensor,
    indices: Tensor,
    x: Tensor,
    numbering: tuple[Index, ...],
    before: tuple[Index, ...],
    block: Block,
    *,
    window: Window,
) -> None:
    """Find each window's first maximum, or its first NaN. A window of only padding has index -1.

    All tensors are (batch, spatial..., channels). `numbering` has each axis's step in an index.
    """
    lowest = -math.inf if x.dtype == FLOAT32 else float(np.iinfo(x.dtype).min)
    for (image, *place), start, stop in rows_of_block(task.index, peaks.shape, block):
        corner = [i * s - pad for i, s, pad in zip(place, window.strides, before, strict=True)]
        axes = zip(x.shape[1:-1], corner, window.dilations, window.taps, strict=True)
        inside = [steps_within(0, *axis) for axis in axes]
        for span in spans(start, stop):
            peak, found = Variable(splat(lowest)), Variable(splat(-1))
            for tap in nested_loops(inside):
                pixel = [c + t * d for c, t, d in zip(corner, tap, window.dilations, strict=True)]
                value = x[image, *pixel].load(span).astype(FLOAT32)
                wins = (~(value <= peak.value) & ~is_nan(peak.value)) | (found.value < 0)
                number = sum(i * step for i, step in zip(pixel, numbering[1:-1], strict=True))
                peak.value = select(wins, value, peak.value)
                found.value = select(wins, number, found.value)
            plane = (lane_numbers() + span.start) * numbering[-1] + image * numbering[0]
            peaks[image, *place].store(span, peak.value.astype(x.dtype))
            indices[image, *place].store(span, select(found.value < 0, -1, plane + found.value))
