"""Shardings of tensors, and the nodes that compute, cut and join shards."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from tenure import ops
from tenure.core.sizes import Shape, Size
from tenure.graph.axes import Factor
from tenure.graph.facts import NodeFacts, about, facts, kind, new_value, shape
from tenure.graph.geometry import Cut
from tenure.graph.model import Graph, variants_of
from tenure.graph.schemas import NEWEST_OPSET
from tenure.graph.traits import RESHAPES
from tenure.planner.slices import sliced

ALL_REDUCE = "tenure::AllReduce"  # has an input and an output on each of its members


class Span(NamedTuple):
    """A range of positions along one axis."""

    axis: int
    start: Size
    stop: Size


Box: TypeAlias = frozenset[Span]  # part of a tensor; axes without a span are whole
ShardDevices: TypeAlias = tuple[tuple[str, ...], ...]  # each shard's devices, in row-major order
WHOLE: Box = frozenset()


class Sharding(NamedTuple):
    """A grid that cuts a tensor into shards, and the devices that hold each shard."""

    edges: tuple[tuple[int, Shape], ...]  # each cut axis, with boundaries from 0 to its length
    devices: ShardDevices

    @property
    def boxes(self) -> list[Box]:
        spans = ([Span(axis, *ends) for ends in pairwise(edges)] for axis, edges in self.edges)
        return [*map(frozenset, product(*spans))]


class Division(NamedTuple):
    """One axis of a node's work (a `Factor`), cut into shards."""

    factor: Factor
    edges: Shape  # boundaries, from 0 to the length of any one of the factor's axes

    def along(self, value: ir.Value, axis: int) -> Shape | None:
        """The shard boundaries scaled to `axis` of `value`, or None unless they are integers."""
        length, total = shape(value)[axis], self.edges[-1]
        if length == total:
            return self.edges
        if not isinstance(length, int) or not isinstance(total, int) or not total:
            return None
        scaled = tuple(edge * length // total for edge in self.edges)
        return None if any(edge * length % total for edge in self.edges) else scaled

    def fits(self, node: ir.Node) -> bool:
        if self.factor.attribute:  # each share of it must be a whole number above zero
            count, total = about(node).attributes[self.factor.attribute], self.edges[-1]
            if any(a == b or b * count % total != 0 for a, b in pairwise(self.edges)):
                return False
        return all(self.along(value, axis) for value, axis in self.factor.axes(node))

    def attributes(self, node: ir.Node, share: int) -> dict[str, Size]:
        """The node's attributes that differ in shard number `share`, with their values there."""
        if (name := self.factor.attribute) is None:
            return {}
        start, stop = self.edges[share : share + 2]
        return {name: about(node).attributes[name] * (stop - start) // self.edges[-1]}


class NodeFactory:
    """Makes nodes whose shapes are known without inference, and leaves them outside the graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.nodes: list[ir.Node] = []

    def part(
        self,
        node: ir.Node,
        inputs: Sequence[ir.Value | None],
        boxes: Sequence[Box],
        device: str,
        **changes: Any,
    ) -> Sequence[ir.Value]:
        """Copy a node so that it computes a box of each of its outputs."""
        results = [*map(self.blank, node.outputs, boxes)]
        if any(boxes) and kind(node) in (*RESHAPES, "Expand"):
            wanted = inputs[0], self._graph.list_of(shape(results[0]))
            if kind(node) == "Expand":
                return self.add("Expand", wanted, results, node, device)
            return self.add("Reshape", wanted, results, node, device, allowzero=1)
        for output, result in zip(node.outputs, results, strict=True):
            facts(result).binds = facts(output).binds
        changed = {name: ir.AttrInt64(name, value) for name, value in changes.items()}
        attributes = {**node.attributes, **changed}.values()
        copy = ir.Node(
            node.domain, node.op_type, inputs, attributes, outputs=results, name=node.name
        )
        details = about(node)
        about(copy, replace(details, attributes={**details.attributes, **changes}, device=device))
        variants_of(copy).update(variants_of(node))
        self.nodes.append(copy)
        return results

    def slice(self, value: ir.Value, box: Box, reader: ir.Node, device: str) -> ir.Value:
        spans, recipe = sorted(box, key=lambda span: span.axis), facts(value).recipe
        if not spans:
            return value
        if recipe is not None:
            for axis, start, stop in spans:
                assert isinstance(start, int)
                assert isinstance(stop, int)
                recipe = sliced(recipe, axis, start, stop)
            return self._graph.constants.value(recipe)
        axes, starts, stops = map(self._graph.list_of, zip(*spans, strict=True))
        (result,) = self.add(
            "Slice", [value, starts, stops, axes], [self.blank(value, box)], reader, device
        )
        about(self.nodes[-1]).geometry.cuts = [Cut(span.axis, span.start, 1) for span in spans]
        return result

    def concat(
        self, parts: Sequence[ir.Value], axis: int, result: ir.Value, like: ir.Node, device: str
    ) -> ir.Value:
        self.add("Concat", parts, [result], like, device, axis=axis)
        about(self.nodes[-1]).geometry.axis = axis
        return result

    def add(
        self,
        operator: str,
        inputs: Iterable[ir.Value | None],
        outputs: Sequence[ir.Value],
        like: ir.Node,
        device: str,
        **attributes: Any,
    ) -> Sequence[ir.Value]:
        """Add a node that the plan reports under the origins of the node `like`."""
        domain, _, name = operator.rpartition("::")
        node = ir.node(name, [*inputs], attributes, domain=domain, outputs=outputs)
        found = ops.find(domain, name, NEWEST_OPSET)
        details = NodeFacts(NEWEST_OPSET, attributes, found, about(like).origins, device=device)
        about(node, replace(details, added=True, has_closed_form=True))
        self.nodes.append(node)
        return outputs

    @staticmethod
    def blank(value: ir.Value, box: Box = WHOLE) -> ir.Value:
        """A new value with the type of another, and the shape of a box of it."""
        known = replace(facts(value), elements=None, binds=())
        if box:
            lengths = {axis: stop - start for axis, start, stop in box}
            known.shape = tuple(lengths.get(axis, n) for axis, n in enumerate(shape(value)))
        result = new_value(known)
        result.name = value.name
        return result
