"""The Col2Im kernel, which adds windows back into an image."""

from tenure.jit.language import (
    Index,
    Pointer,
    Task,
    Tensor,
    ceil_div,
    kernel,
    lanes,
    loop,
    spans,
    unravel,
)
from tenure.providers.cpu.kernels.blocks import nested_loops, portion
from tenure.providers.cpu.kernels.windows import Window, steps_within


@kernel
def add_columns(
    task: Task,
    out: Tensor,
    x: Tensor,
    before: tuple[Index, ...],
    tile: tuple[Index, ...],
    *,
    window: Window,
) -> None:
    """Sum one tile of one image, in the order of the taps, as the reference does.

    `out` is (batch, channels, spatial...), and `x` is (batch, channels, taps..., windows...),
    except that the last axis's taps come just before its windows.
    """
    lengths, counts = out.shape[2:], x.shape[-len(tile) - 1 : -2]
    image, channel, *numbers = unravel(task.index, (*out.shape[:2], *map(ceil_div, lengths, tile)))
    target, bounds = out[image, channel], [*map(portion, numbers, tile, lengths)]
    for row in nested_loops(bounds[:-1]):
        for span in spans(*bounds[-1]):
            target[row].store(span, 0.0)
    taps, strides, dilations = (field[:-1] for field in window)
    final = [field[-1] for field in window]
    for tap in nested_loops([(0, count) for count in taps]):
        origins = [t * d - pad for t, d, pad in zip(tap, dilations, before[:-1], strict=True)]
        axes = zip(bounds[:-1], origins, strides, counts, strict=True)
        for row in nested_loops([steps_within(*bound, *axis) for bound, *axis in axes]):
            at = (i * s + origin for i, s, origin in zip(row, strides, origins, strict=True))
            source = x[image, channel, *tap, *row]
            _add_line(target[*at].start, source, bounds[-1], before[-1], *final)


def _add_line(
    line: Pointer,
    x: Tensor,
    bounds: tuple[Index, Index],
    before: Index,
    taps: int,
    stride: int,
    dilation: int,
) -> None:
    """Add `x`, (taps, windows), to the part of a line within `bounds`."""

    def add(origin: Index, step: int, source: Tensor) -> None:
        target, (first, end) = line + origin, steps_within(*bounds, origin, step, source.shape[0])
        if step == 1:
            for span in spans(first, end):
                target.store(span, target.load(span) + source.load(span))
        else:
            for i in loop(first, end):
                target[i * step] += source[i].item()

    if dilation == 1 < stride and taps >= lanes():  # then a window's taps fill whole vectors
        first, end = steps_within(bounds[0] - (taps - 1), bounds[1], -before, stride, x.shape[1])
        for number in loop(end - first):
            window = end - 1 - number  # a later window reaches a pixel by an earlier tap
            add(window * stride - before, 1, x.transposed[window])
    else:
        for tap in loop(taps):
            add(tap * dilation - before, stride, x[tap])
