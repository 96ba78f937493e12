"""Operators that only move data. Most give a view."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tenure.graph.geometry import Cut, Padding
from tenure.providers.cuda.gpu import Gpu
from tenure.providers.cuda.operations.table import operation
from tenure.providers.refusals import pad_refusal

Lengths = tuple[int, ...]


@operation("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def reshape(x: Tensor, *, shape: Lengths) -> Tensor:
    return x.reshape(shape)


@operation("Transpose")
def transpose(x: Tensor, *, order: Lengths) -> Tensor:
    return x.permute(order)


@operation("Expand")
def expand(x: Tensor, *, shape: Lengths) -> Tensor:
    return x.expand(shape)


@operation("Slice", temporaries=1)
def slice_(x: Tensor, *, cuts: Sequence[Cut], shape: Lengths) -> Tensor:
    for axis, start, step in cuts:
        span = (shape[axis] - 1) * abs(step) + 1
        x = x.narrow(axis, start if step > 0 else start - span + 1, span)
        if abs(step) > 1:
            x = x[(slice(None),) * axis + (slice(None, None, abs(step)),)]
        if step < 0:  # PyTorch has no negative strides
            x = x.flip(axis)
    return x


@operation("Split")
def split(x: Tensor, *, axis: int, shapes: Sequence[Lengths]) -> list[Tensor]:
    return [*x.split_with_sizes([shape[axis] for shape in shapes], axis)]


@operation("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis)


@operation("Range", temporaries=4)
def arange(*, progression: tuple[int, int], shape: Lengths, dtype: torch.dtype, gpu: Gpu) -> Tensor:
    start, step = progression
    return (start + step * torch.arange(shape[0], device=gpu.place)).to(dtype)


@operation("Pad", refusal=pad_refusal, temporaries=1)
def pad(
    x: Tensor,
    _pads: Tensor | None = None,
    fill: Tensor | None = None,
    *,
    padding: Padding,
    shape: Lengths,
    mode: str,
    value: float = 0,
) -> Tensor:
    axes: Sequence[Sequence[int]] = padding.axes  # type: ignore[assignment]  # bound by now
    x = x[tuple(slice(skipped, skipped + kept) for skipped, kept, _ in axes)]
    if mode == "constant":
        result = x.new_full(shape, value) if fill is None else fill.reshape(()).repeat(shape)
        result[tuple(slice(margin, margin + kept) for _, kept, margin in axes)] = x
        return result
    for axis, (_, kept, margin) in enumerate(axes):
        if shape[axis] != kept:
            positions = torch.arange(-margin, shape[axis] - margin, device=x.device)
            x = x.index_select(axis, _inside(positions, kept - 1, mode))
    return x


def _inside(positions: Tensor, last: int, mode: str) -> Tensor:
    if mode == "reflect":
        return last - (last - positions.abs()).abs()
    return positions.clamp(0, last) if mode == "edge" else positions % (last + 1)
