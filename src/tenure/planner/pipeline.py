"""Cuts a sequence of regions into stages of about equal cost, where little data crosses."""

from collections.abc import Sequence
from itertools import accumulate

import onnx_ir as ir

from tenure.core.sizes import estimate, product
from tenure.graph.facts import facts, kind, operands
from tenure.planner.placement import Region

_SLACK = 0.15  # of a stage's cost, that a cut may stray to find a narrow point
_PRODUCTS_PER_ELEMENT = 16  # that take as long as one pass over one element


def assign_stages(regions: Sequence[Region], devices: Sequence[str]) -> None:
    """Every device gets a stage, if there are regions enough."""
    if (count := min(len(devices), len(regions))) == 1:
        for region in regions:
            region.device = devices[0]
        return
    done = list(accumulate((sum(map(_cost, region.nodes)) for region in regions), initial=0))
    crossing = _crossing_bytes(regions)
    start = 0
    for stage, device in enumerate(devices[:count], 1):
        ideal, slack = done[-1] * stage / count, _SLACK * done[-1] / count
        cuts = range(start + 1, len(regions) - (count - stage) + 1)
        merits = [
            (max(abs(done[cut] - ideal), slack), crossing[cut], abs(done[cut] - ideal), cut)
            for cut in cuts
        ]
        stop = len(regions) if stage == count else min(merits)[-1]
        for region in regions[start:stop]:
            region.device = device
        start = stop


def _cost(node: ir.Node) -> int:
    inputs, results = operands(node), sum(map(_elements, node.outputs))
    shapes = [[estimate(length) for length in facts(v).shape or (1,)] for v in inputs]
    match kind(node):
        case "MatMul":
            return results * shapes[0][-1]
        case "Conv" | "ConvTranspose":
            return results * _elements(inputs[1]) // max(shapes[1][0], 1)
        case "tenure::Attention":
            return (_elements(inputs[0]) + results) * shapes[1][-1]
    return results * _PRODUCTS_PER_ELEMENT


def _crossing_bytes(regions: Sequence[Region]) -> list[int]:
    """For a cut before each region, and after the last."""
    positions = {node: number for number, region in enumerate(regions) for node in region.nodes}
    changes = [0] * (len(regions) + 1)
    for node, born in positions.items():
        for value in node.outputs:
            last = max((positions[reader] for reader in value.consumers()), default=born)
            dtype = facts(value).dtype
            nbytes = _elements(value) * (dtype.itemsize if dtype else 1)
            changes[born + 1] += nbytes
            changes[last + 1] -= nbytes
    return list(accumulate(changes))


def _elements(value: ir.Value) -> int:
    return abs(estimate(product(facts(value).shape or ())))
