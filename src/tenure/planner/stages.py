"""The way from a source to a plan. With the `tenure` logger at DEBUG, each stage is printed."""

import logging
from collections.abc import Mapping, Sequence

from tenure.core.errors import Error, Fail
from tenure.core.sizes import Symbol
from tenure.graph.facts import about
from tenure.graph.model import Graph
from tenure.graph.rewrites import Purpose
from tenure.graph.simplify import simplify
from tenure.planner.buffers import assign_memory
from tenure.planner.placement import Region, place
from tenure.providers.contract import Provider
from tenure.providers.draft import Draft
from tenure.runtime.plan import Plan
from tenure.runtime.source import Request, Source

_log = logging.getLogger("tenure")


def build_plan(
    source: Source,
    request: Request,
    example: Mapping[Symbol, int],
    providers: Sequence[Provider],
    *,
    optimise: bool,
) -> Plan:
    """`example` has the sizes of a run that the plans so far could not serve, if there is one."""
    _log.info("simplifying the graph")
    graph = Graph(source, request, example)
    _log.debug("loaded:\n%s", graph)
    try:
        simplify(graph, set(Purpose) if optimise else {Purpose.EXPAND})
        _log.debug("simplified:\n%s", graph)
        plan = _lower(graph, place(graph, providers))
    finally:
        graph.constants.forget()  # the graph is full of cycles, so it lingers until a collection
    _log.debug("planned:\n%s", plan)
    return plan


def _lower(graph: Graph, regions: Sequence[Region]) -> Plan:
    draft = Draft()
    for name, value in graph.inputs.items():
        draft.feed(name, value, graph.sizes.symbols_of(name))
    for number, region in enumerate(regions, 1):
        _log.info("generating code (%d of %d)", number, len(regions))
        draft.begin(region.provider.name, region.device, region.nodes, region.reason)
        try:
            region.provider.lower(region.nodes, draft)
        except Error:
            raise
        except Exception as error:
            subject = about(region.nodes[0]).origins[0]
            raise Fail(f"{region.provider.name} could not compile {subject}: {error}") from error
    outputs = {name: draft.operand(value) for name, value in graph.outputs.items()}
    return Plan(
        steps=tuple(draft.steps),
        buffers=assign_memory(draft.buffers, draft.steps, outputs.values()),
        guards=tuple(graph.sizes.guards),
        outputs=outputs,
        relied_on=frozenset(graph.constants.relied_on),
        notes=tuple(graph.notes),
    )
