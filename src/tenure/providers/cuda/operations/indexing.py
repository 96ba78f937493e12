"""Operators that follow indices from data.

Each index is checked first, at the price of waiting for the GPU: one that is out of range would
trip an assertion there, which breaks CUDA for the whole process.
"""

import onnx_ir as ir
import torch
from torch import Tensor

from tenure.core.errors import InvalidArgument
from tenure.graph.facts import about
from tenure.ops.indexing import out_of_range
from tenure.providers.cuda.operations.table import operation


def _extremes(indices: Tensor) -> list[int]:
    return torch.stack(indices.aminmax()).tolist() if indices.numel() else [0, -1]


def _checked(indices: Tensor, data: Tensor, axis: int) -> Tensor:
    """Check indices against one axis of `data`, and make them non-negative."""
    indices, length = indices.long(), data.shape[axis]
    lowest, highest = _extremes(indices)
    if lowest < -length or highest >= length:
        raise out_of_range(highest if highest >= length else lowest, axis, length)
    return indices % length if lowest < 0 else indices


def _coordinates(indices: Tensor, data: Tensor, first_axis: int) -> list[Tensor]:
    """The checked coordinates that `indices` lists, for the axes from `first_axis` on."""
    return [_checked(each, data, axis) for axis, each in enumerate(indices.unbind(-1), first_axis)]


@operation("tenure::CheckIndices")
def check_indices(indices: Tensor, *, length: int, name: str) -> Tensor:
    lowest, highest = _extremes(indices)
    if lowest < 0 or highest >= length:
        raise InvalidArgument(
            f"its input {name!r} holds {lowest if lowest < 0 else highest}, but must lie in "
            f"[0, {length - 1}]"
        )
    return indices


@operation("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int, shape: tuple[int, ...]) -> Tensor:
    return data.index_select(axis, _checked(indices, data, axis).flatten()).reshape(shape)


@operation("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return data.gather(axis, _checked(indices, data, axis))


@operation("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, addressed: tuple[int, int]) -> Tensor:
    first, rank = addressed[0], indices.ndim - 1
    batches = [
        torch.arange(length, device=data.device).reshape(-1, *[1] * (rank - 1 - axis))
        for axis, length in enumerate(indices.shape[:first])
    ]
    return data[*batches, *_coordinates(indices, data, first)]


def _unless_it_replaces(node: ir.Node) -> str | None:
    replaces = about(node).attributes.get("reduction", "none") == "none"
    return None if replaces else "the GPU would combine its updates in no fixed order"


@operation("ScatterND", refusal=_unless_it_replaces)
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return data.contiguous().index_put(_coordinates(indices, data, 0), updates)


@operation("tenure::Interpolate", temporaries=3)
def interpolate(x: Tensor, pixels: Tensor, weights: Tensor, *, axis: int) -> Tensor:
    along = weights.reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    taps = zip(_checked(pixels, x, axis), along, strict=True)
    return sum(x.index_select(axis, tap) * weight for tap, weight in taps)
