"""Sums, extremes and scans along axes."""

import math
from collections.abc import Callable

import onnx_ir as ir
import torch
from torch import Tensor

from tenure.graph.facts import about
from tenure.providers.cuda.dtypes import FLOATS, NUMBERS, widened
from tenure.providers.cuda.operations.table import operation

Axes = tuple[int, ...]


def _unless_it_has_axes(node: ir.Node) -> str | None:
    """Refuse a reduction over no axes, which PyTorch would take for all of them."""
    return None if about(node).geometry.axes else "it reduces no axis"


@operation("ReduceSum", on=NUMBERS, refusal=_unless_it_has_axes)
def reduce_sum(x: Tensor, *, axes: Axes, shape: Axes) -> Tensor:
    return x.sum(axes, dtype=x.dtype).reshape(shape)


@operation("ReduceMean", on=FLOATS, refusal=_unless_it_has_axes)
def reduce_mean(x: Tensor, *, axes: Axes, shape: Axes) -> Tensor:
    return (x.mean(axes) if x.numel() else x.sum(axes)).reshape(shape)


@operation("ReduceL2", on=FLOATS, refusal=_unless_it_has_axes, temporaries=2)
def reduce_l2(x: Tensor, *, axes: Axes, shape: Axes) -> Tensor:
    return widened(x).square().sum(axes).sqrt().to(x.dtype).reshape(shape)


def _extreme(name: str, reduce: Callable[[Tensor, Axes], Tensor], of_nothing: float) -> None:
    @operation(name, on=NUMBERS, refusal=_unless_it_has_axes)
    def apply(x: Tensor, *, axes: Axes, shape: Axes) -> Tensor:
        if x.numel():
            return reduce(x, axes).reshape(shape)
        if x.is_floating_point():
            return x.new_full(shape, of_nothing)
        limits = torch.iinfo(x.dtype)
        return x.new_full(shape, limits.max if of_nothing > 0 else limits.min)


_extreme("ReduceMax", torch.amax, -math.inf)
_extreme("ReduceMin", torch.amin, math.inf)


@operation("CumSum", on=NUMBERS, temporaries=3)
def cumulative_sum(x: Tensor, *, axis: int, exclusive: int, reverse: int) -> Tensor:
    terms = x.flip(axis) if reverse else x
    if exclusive:
        terms = terms.roll(1, axis)
        terms.select(axis, 0).zero_()
    totals = (widened(terms) if x.is_floating_point() else terms).cumsum(axis).to(x.dtype)
    return totals.flip(axis) if reverse else totals
