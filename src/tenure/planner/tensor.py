"""Chooses shardings for a model that has no annotations.

A product with weights begins a sharding along its columns. That travels on as far as the operators'
factors allow, and ends in an all-reduce at a product that sums over it, or else in a gather. So
attention comes to be split by heads, and a feed-forward block by columns and then rows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from tenure.core.sizes import Size, bounds
from tenure.graph.axes import Factor, factors
from tenure.graph.facts import facts, kind, operands, shape
from tenure.graph.model import Graph
from tenure.graph.traits import CONVOLUTIONS, PRODUCTS
from tenure.planner.costs import weights_of
from tenure.planner.distribution import Assignment, undivided
from tenure.planner.shards import Division

_MIN_TABLE = 0.02  # share of all weights; a smaller table is not worth the gather that follows
_MAX_WIDENING = 2  # beyond this, gathering a product's input beats reducing its result


@dataclass(eq=False)
class _AxisGroup:
    """Axes that must be cut in the same proportions, between whole grains such as heads."""

    grains: int
    merged_into: _AxisGroup | None = None

    @property
    def root(self) -> _AxisGroup:
        group = self
        while group.merged_into:
            group = group.merged_into
        return group


def assign_shards(graph: Graph, devices: Sequence[str]) -> dict[ir.Node, Assignment]:
    options = {node: factors(node) for node in graph}
    least_table = _MIN_TABLE * sum(weights_of(graph).values())
    sharded: dict[ir.Value, tuple[int, _AxisGroup]] = {}
    chosen: dict[ir.Node, tuple[Factor, _AxisGroup]] = {}
    for node in graph:
        own = options[node]
        choice = _continued(node, own, sharded) or _begun(node, own, least_table)
        if choice is None:
            continue
        factor, group = chosen[node] = choice
        for value, axis in zip(node.outputs, factor.outputs, strict=False):
            # Once one reader has gathered a value, the other readers should use the whole too.
            onward = [_along(use.node, options[use.node], use.idx, axis) for use in value.uses()]
            if all(f and not (f.combine and len(onward) > 1) for f in onward):
                sharded[value] = axis, group
    return {
        node: _divided(*chosen[node], devices) if node in chosen else undivided(node, devices)
        for node in graph
    }


def _begun(
    node: ir.Node, options: list[Factor], least_table: float
) -> tuple[Factor, _AxisGroup] | None:
    if kind(node) == "Gather":
        table = facts(operands(node)[0]).recipe
        if table is None or table.nbytes < least_table:
            return None
    elif kind(node) not in PRODUCTS:
        return None
    for factor in reversed(options):
        of_weights = [
            facts(v).recipe for p, v in enumerate(node.inputs) if v and p in factor.inputs
        ]
        if of_weights and all(of_weights) and (grains := _grains(factor.lengths(node))) > 1:
            return factor, _AxisGroup(grains)
    return None


def _continued(
    node: ir.Node, options: list[Factor], sharded: dict[ir.Value, tuple[int, _AxisGroup]]
) -> tuple[Factor, _AxisGroup] | None:
    given = {p: sharded[value] for p, value in enumerate(node.inputs) if value in sharded}
    for position, (axis, _) in given.items():
        if (factor := _along(node, options, position, axis)) is None:
            continue
        groups = [f.root for p, (axis, f) in given.items() if factor.inputs.get(p) == axis]
        grains = _grains([*factor.lengths(node), *(group.grains for group in groups)])
        if grains > 1:
            first = groups[0]
            for group in groups:
                group.merged_into = None if group is first else first
            first.grains = grains
            return factor, first
    return None


def _along(node: ir.Node, options: list[Factor], position: int, axis: int) -> Factor | None:
    """The factor by which a node keeps an input's sharding, if that beats gathering it."""
    factor = next((factor for factor in options if factor.inputs.get(position) == axis), None)
    if factor is None or not factor.combine:
        return factor
    if kind(node) not in PRODUCTS:
        return None
    result = shape(node.outputs[0]) or (1,)
    depth, width = factor.lengths(node)[0], result[1 if kind(node) in CONVOLUTIONS else -1]
    return factor if bounds(_MAX_WIDENING * depth - width)[0] >= 0 else None


def _grains(lengths: Sequence[Size]) -> int:
    return math.gcd(*(length if isinstance(length, int) else 1 for length in lengths))


def _divided(factor: Factor, group: _AxisGroup, devices: Sequence[str]) -> Assignment:
    """Divide a factor among devices. With fewer grains than devices, the last get no share."""
    grains = group.root.grains
    count = min(grains, len(devices))
    edges = tuple(-(-grains * share // count) for share in range(count + 1))
    return Assignment([Division(factor, edges)], tuple((device,) for device in devices[:count]))
