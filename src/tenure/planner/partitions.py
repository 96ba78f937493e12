"""The lower stage: a partition for each device, joined by Send and Recv."""

import logging
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from tenure.core.errors import Error, Fail
from tenure.graph.facts import about, facts
from tenure.graph.model import Graph
from tenure.planner.buffers import assign_memory
from tenure.planner.placement import Region
from tenure.providers.draft import Draft, Edge
from tenure.runtime.plan import NOT_FINITE, Body, Partition
from tenure.runtime.views import View

_log = logging.getLogger("tenure")


def lower(
    graph: Graph,
    placed: Mapping[Graph, Sequence[Region]],
    devices: Sequence[str],
    only: str | None = None,
) -> tuple[Partition, ...]:
    """Every partition can read the feeds and the constants, and checks all guards.

    A region that has no device runs on the first, as a body does on the device of its node.
    """
    regions = placed[graph]
    finite = (
        graph.shared.optimise and graph.sizes.restartable and NOT_FINITE not in graph.sizes.example
    )
    drafts = {d: Draft(d, may_assume_finite=finite) for d in devices if only in (None, d)}
    for draft in drafts.values():
        for name, value in graph.inputs.items():
            draft.feed(name, value)
    homes = {node: region.device or devices[0] for region in regions for node in region.nodes}

    for number, region in enumerate(regions, 1):
        _log.info("generating code (%d of %d)", number, len(regions))
        device = homes[region.nodes[0]]
        sender = drafts.get(device)
        if sender:
            _lower_region(region, sender, placed)
        # Transfers follow one order on all devices, so none waits for another in a circle.
        for other in (other for other in devices if other != device):
            for index, (value, shape_only) in enumerate(_crossing(region, other, homes)):
                # Another process may choose other layouts, so only row-major is common ground.
                sent = sender.operand(value) if sender and not (only or shape_only) else None
                order = sent.order() if isinstance(sent, View) else None
                edge = Edge(f"{number}.{index}", device, other, shape_only, order)
                if sender:
                    sender.add_send(value, edge)
                if receiver := drafts.get(other):
                    receiver.begin(region.provider.name, region.nodes, "")
                    receiver.add_recv(value, edge)

    def home(value: ir.Value) -> str:
        producer = value.producer()
        return devices[0] if producer is None else homes[producer]

    partitions = []
    for device, draft in drafts.items():
        outputs = {n: draft.operand(v) for n, v in graph.outputs.items() if home(v) == device}
        buffers = assign_memory(draft.buffers, draft.steps, outputs.values())
        steps, guards = tuple(draft.steps), tuple(graph.sizes.guards)
        partitions.append(Partition(device, steps, buffers, guards, outputs, graph.sizes.inherited))
    return tuple(partitions)


def _crossing(
    region: Region, device: str, homes: Mapping[ir.Node, str]
) -> Iterator[tuple[ir.Value, bool]]:
    """The region's values that another device needs, each with whether its shape is enough."""
    for value in (value for node in region.nodes for value in node.outputs):
        if facts(value).binds:
            yield value, True
        if any(homes[reader] == device for reader in value.consumers()):
            yield value, False


def _lower_body(
    variants: Sequence[Graph], placed: Mapping[Graph, Sequence[Region]], device: str
) -> Body:
    partitions = tuple(lower(variant, placed, [device])[0] for variant in variants)
    return Body(variants[0].scope.rpartition("#")[0], len(variants[0].fetches), partitions)


def _lower_region(region: Region, draft: Draft, placed: Mapping[Graph, Sequence[Region]]) -> None:
    for node in region.nodes:
        draft.bodies[node] = {
            name: _lower_body(variants, placed, draft.device)
            for name, variants in about(node).bodies.items()
        }
    draft.begin(region.provider.name, region.nodes, region.reason)
    try:
        region.provider.lower(region.nodes, draft)
    except Error:
        raise
    except Exception as error:
        subject = about(region.nodes[0]).origins[0]
        raise Fail(f"{region.provider.name} could not compile {subject}: {error}") from error
