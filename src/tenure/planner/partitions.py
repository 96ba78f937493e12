"""The lower stage: a partition for each device, joined by Send and Recv."""

import logging
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from tenure.core.errors import Error, Fail
from tenure.graph.facts import about, facts
from tenure.graph.model import Graph
from tenure.planner.buffers import assign_memory
from tenure.planner.placement import Region
from tenure.providers.draft import Draft
from tenure.runtime.plan import NOT_FINITE, Body, Partition

_log = logging.getLogger("tenure")


def lower(
    graph: Graph, placed: Mapping[Graph, Sequence[Region]], first_device: str
) -> tuple[Partition, ...]:
    """Every partition can read the feeds and the constants, and checks all guards."""
    regions = placed[graph]
    for region in regions:
        region.device = region.device or first_device  # a body stays on the device of its node
    finite = (
        graph.shared.optimise and graph.sizes.restartable and NOT_FINITE not in graph.sizes.example
    )
    devices = first_device, *(region.device for region in regions)
    drafts = {device: Draft(device, may_assume_finite=finite) for device in devices}
    for draft in drafts.values():
        for name, value in graph.inputs.items():
            draft.feed(name, value)
    homes = {node: region.device for region in regions for node in region.nodes}

    for number, region in enumerate(regions, 1):
        _log.info("generating code (%d of %d)", number, len(regions))
        draft = drafts[region.device]
        for node in region.nodes:
            draft.bodies[node] = {
                name: _lower_body(variants, placed, region.device)
                for name, variants in about(node).bodies.items()
            }
        draft.begin(region.provider.name, region.nodes, region.reason)
        _lower_region(region, draft)
        # Transfers follow one order on all devices, so none waits for another in a circle.
        for other in (other for other in drafts.values() if other is not draft):
            for value in (value for node in region.nodes for value in node.outputs):
                if facts(value).binds:
                    draft.send(value, other, shape_only=True)
                if any(homes[reader] == other.device for reader in value.consumers()):
                    draft.send(value, other)

    def home(value: ir.Value) -> str:
        producer = value.producer()
        return first_device if producer is None else homes[producer]

    partitions = []
    for device, draft in drafts.items():
        outputs = {n: draft.operand(v) for n, v in graph.outputs.items() if home(v) == device}
        buffers = assign_memory(draft.buffers, draft.steps, outputs.values())
        steps, guards = tuple(draft.steps), tuple(graph.sizes.guards)
        partitions.append(Partition(device, steps, buffers, guards, outputs, graph.sizes.inherited))
    return tuple(partitions)


def _lower_body(
    variants: Sequence[Graph], placed: Mapping[Graph, Sequence[Region]], device: str
) -> Body:
    partitions = tuple(lower(variant, placed, device)[0] for variant in variants)
    return Body(variants[0].scope.rpartition("#")[0], len(variants[0].fetches), partitions)


def _lower_region(region: Region, draft: Draft) -> None:
    try:
        region.provider.lower(region.nodes, draft)
    except Error:
        raise
    except Exception as error:
        subject = about(region.nodes[0]).origins[0]
        raise Fail(f"{region.provider.name} could not compile {subject}: {error}") from error
