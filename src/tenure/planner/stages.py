"""The way from a source to a plan. With the `tenure` logger at DEBUG, each stage is printed."""

import logging
from collections.abc import Mapping, Sequence

from tenure.core.errors import InvalidArgument
from tenure.core.sizes import Symbol
from tenure.graph.model import Graph
from tenure.graph.rewrites import Purpose
from tenure.graph.simplify import simplify
from tenure.planner.partitions import lower
from tenure.planner.pipeline import assign_stages
from tenure.planner.placement import place
from tenure.providers.contract import Provider
from tenure.runtime.plan import Plan
from tenure.runtime.source import Request, Source

_log = logging.getLogger("tenure")


def build_plan(
    source: Source,
    request: Request,
    example: Mapping[Symbol, int],
    providers: Sequence[Provider],
    devices: Sequence[str],
    *,
    optimise: bool,
) -> Plan:
    """`example` has the sizes of a run that the plans so far could not serve, if there is one."""
    _log.info("simplifying the graph")
    graph = Graph(source, request, example)
    if graph.has_peers and len(devices) > 1:
        raise InvalidArgument("a model with collectives cannot be split: it is one member's share")
    _log.debug("loaded:\n%s", graph)
    try:
        purposes = set(Purpose) if optimise else {Purpose.EXPAND}
        simplify(graph, purposes, lambda node: any(p.refusal(node) is None for p in providers))
        _log.debug("simplified:\n%s", graph)
        regions = place(graph, providers)
        assign_stages(regions, devices)
        partitions = lower(graph, regions, devices[0])
    finally:
        graph.constants.forget()  # the graph is full of cycles, so it lingers until a collection
    relied_on = frozenset().union(*graph.constants.relied_on)
    plan = Plan(partitions, relied_on, tuple(graph.notes))
    _log.debug("planned:\n%s", plan)
    return plan
