"""Rewrites a graph so that each node is on one device, and computes one shard there.

What moves between devices then follows from who reads what, as it does for any placed graph.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import pairwise, product
from typing import NamedTuple

import onnx_ir as ir

from tenure.graph.facts import about, binds_sizes, is_typed
from tenure.graph.model import Graph
from tenure.planner.rows import is_repeatable
from tenure.planner.shards import (
    ALL_REDUCE,
    WHOLE,
    Box,
    Division,
    NodeFactory,
    ShardDevices,
    Sharding,
    Span,
)


class Assignment(NamedTuple):
    """A grid of cells that divides a node's work, and the devices that compute each cell."""

    divisions: Sequence[Division]
    devices: ShardDevices
    # By position: how outputs are to lie afterwards, if not as they were computed.
    afterwards: Mapping[int, Sharding] = {}

    def sharding(self, node: ir.Node, position: int) -> Sharding:
        """An output's sharding as computed. Sums end up on all devices that had a term."""
        kept = [division for division in self.divisions if not division.factor.combine]
        axes = [division.factor.outputs[position] for division in kept]
        edges = [d.along(node.outputs[position], a) or () for d, a in zip(kept, axes, strict=True)]
        groups = [dict.fromkeys(d for c in cells for d in self.devices[c]) for cells in self.sums()]
        return Sharding(tuple(zip(axes, edges, strict=True)), tuple(map(tuple, groups)))

    def cells(self) -> list[tuple[int, ...]]:
        """The cells of the grid, each as its share of every division."""
        return [*product(*(range(len(division.edges) - 1) for division in self.divisions))]

    def sums(self) -> list[list[int]]:
        """The cells that add up to each shard of the outputs."""
        groups: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
        for number, cell in enumerate(self.cells()):
            shares = zip(cell, self.divisions, strict=True)
            groups[tuple(share for share, d in shares if not d.factor.combine)].append(number)
        return [*groups.values()]


def undivided(node: ir.Node, devices: Sequence[str]) -> Assignment:
    """Assign a whole node to all devices, or to the first if repeating it is not safe."""
    repeats = is_typed(node) and is_repeatable(node) and not binds_sizes(node)
    return Assignment((), (tuple(devices if repeats else devices[:1]),))


def distribute(graph: Graph, assignments: Mapping[ir.Node, Assignment]) -> None:
    """Replace each node by its per-device parts, and drop the parts that nothing needs."""
    factory, originals = NodeFactory(graph), [*graph]
    builder = _Builder(factory)
    for node in originals:
        builder.add(node, assignments[node])
    graph.set_outputs([builder.gathered(value) for value in graph.body.outputs])
    graph.body.remove(originals, safe=True)
    graph.body.extend(factory.nodes)
    graph.sweep()


class _Builder:
    def __init__(self, factory: NodeFactory) -> None:
        self._factory = factory
        self._shardings: dict[ir.Value, Sharding] = {}
        self._held: dict[tuple[ir.Value, Box, str], ir.Value] = {}

    def add(self, node: ir.Node, assignment: Assignment) -> None:
        parts = [
            self._compute(node, assignment.divisions, cell, devices)
            for cell, devices in zip(assignment.cells(), assignment.devices, strict=True)
        ]
        combine = next(filter(None, (d.factor.combine for d in assignment.divisions)), "")
        for position, value in enumerate(node.outputs):
            sharding = self._shardings[value] = assignment.sharding(node, position)
            for box, cells in zip(sharding.boxes, assignment.sums(), strict=True):
                terms = [{d: results[position] for d, results in parts[c].items()} for c in cells]
                for device, total in self._combined(terms, combine, node).items():
                    self._held[value, box, device] = total
            if (wanted := assignment.afterwards.get(position, sharding)) != sharding:
                self._reshard(value, wanted, node)

    def gathered(self, value: ir.Value) -> ir.Value:
        if (producer := value.producer()) is None:
            return value
        return self._get(value, WHOLE, self._shardings[value].devices[0][0], producer)

    def _compute(
        self,
        node: ir.Node,
        divisions: Sequence[Division],
        cell: Sequence[int],
        devices: Sequence[str],
    ) -> dict[str, Sequence[ir.Value]]:
        def box(value: ir.Value, axes: Sequence[int | None]) -> Box:
            return frozenset(
                Span(axis, *(division.along(value, axis) or ())[share : share + 2])
                for division, share, axis in zip(divisions, cell, axes, strict=True)
                if axis is not None
            )

        def given(position: int, device: str) -> ir.Value | None:
            value, axes = node.inputs[position], [d.factor.inputs.get(position) for d in divisions]
            return value and self._get(value, box(value, axes), device, node)

        boxes = [
            box(value, [None if d.factor.combine else d.factor.outputs[n] for d in divisions])
            for n, value in enumerate(node.outputs)
        ]
        positions = range(len(node.inputs))
        shares = zip(divisions, cell, strict=True)
        changes = {n: v for d, share in shares for n, v in d.attributes(node, share).items()}
        return {
            device: self._factory.part(
                node, [given(p, device) for p in positions], boxes, device, **changes
            )
            for device in devices
        }

    def _combined(
        self, terms: Sequence[Mapping[str, ir.Value]], operator: str, node: ir.Node
    ) -> Mapping[str, ir.Value]:
        """Combine terms on every device that has one. All use one order, so the totals agree."""
        if len(terms) == 1:
            return terms[0]
        factory, totals = self._factory, {}
        devices = [device for term in terms for device in term]
        if operator == "Add" and len(set(devices)) == len(devices) == len(terms):
            parts = [value for term in terms for value in term.values()]
            sums = [*map(factory.blank, parts)]
            factory.add(ALL_REDUCE, parts, sums, node, "", members=devices)
            return dict(zip(devices, sums, strict=True))
        for device in dict.fromkeys(devices):

            def join(a: ir.Value, b: ir.Value, device: str = device) -> ir.Value:
                return factory.add(operator, [a, b], [factory.blank(a)], node, device)[0]

            totals[device] = reduce(join, (t.get(device) or next(iter(t.values())) for t in terms))
        return totals

    def _reshard(self, value: ir.Value, wanted: Sharding, node: ir.Node) -> None:
        for box, devices in zip(wanted.boxes, wanted.devices, strict=True):
            for device in devices:
                shard = self._get(value, box, device, node)
                producer = shard.producer()
                if producer and about(producer).device != device:  # so that it does arrive there
                    copy = self._factory.blank(shard)
                    (shard,) = self._factory.add("Identity", [shard], [copy], node, device)
                self._held[value, box, device] = shard
        self._shardings[value] = wanted

    def _get(self, value: ir.Value, box: Box, device: str, reader: ir.Node) -> ir.Value:
        """Get a box of one of the original values, for a node on the device to read."""
        if (value, box, device) not in self._held:
            self._held[value, box, device] = self._find(value, box, device, reader)
        return self._held[value, box, device]

    def _find(self, value: ir.Value, box: Box, device: str, reader: ir.Node) -> ir.Value:
        if (sharding := self._shardings.get(value)) is None:  # feeds and constants are everywhere
            return self._factory.slice(value, box, reader, device)
        if box in (boxes := sharding.boxes):
            return self._held[value, box, sharding.devices[boxes.index(box)][0]]
        if not box:
            return self._joined(value, WHOLE, device, value.producer() or reader)
        if not sharding.edges and device not in sharding.devices[0]:  # send no more than is needed
            return self._get(value, box, sharding.devices[0][0], reader)
        return self._factory.slice(self._get(value, WHOLE, device, reader), box, reader, device)

    def _joined(self, value: ir.Value, box: Box, device: str, node: ir.Node) -> ir.Value:
        """Concatenate all shards in a box that is cut along the leading axes of the grid."""
        grid = self._shardings[value].edges
        if len(box) == len(grid):
            return self._get(value, box, device, node)
        axis, edges = grid[len(box)]
        parts = [self._joined(value, box | {Span(axis, *e)}, device, node) for e in pairwise(edges)]
        return self._factory.concat(parts, axis, self._factory.blank(value, box), node, device)
