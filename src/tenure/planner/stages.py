"""The way from a source to a plan. With the `tenure` logger at DEBUG, each stage is printed."""

import logging
import math
from collections.abc import Sequence

from tenure.core.errors import InvalidArgument
from tenure.graph.model import Graph
from tenure.graph.rewrites import Purpose
from tenure.graph.simplify import simplify
from tenure.planner.costs import Costs
from tenure.planner.partitions import lower
from tenure.planner.pipeline import micro_batches, stages
from tenure.planner.placement import place
from tenure.planner.rows import batch_axes
from tenure.providers.contract import Provider
from tenure.runtime.plan import Examples, Plan
from tenure.runtime.source import Request, Source
from tenure.runtime.splits import UNSPLIT, Split

_log = logging.getLogger("tenure")


def build_plan(
    source: Source,
    request: Request,
    examples: Examples,
    providers: Sequence[Provider],
    devices: Sequence[str],
    *,
    optimise: bool,
    split: Split = UNSPLIT,
    only: str | None = None,
) -> Plan:
    """Up to lowering, this is the same in every process. With `only`, just one device's partition
    is lowered, and the plans of all devices fit together: see `Plan.joined`.
    """
    devices = devices if split.way else devices[:1]
    _log.info("simplifying the graph")
    graph = Graph.main(source, request, examples, optimise=optimise)
    if graph.has_peers and len(devices) > 1:
        raise InvalidArgument("a model with collectives cannot be split: it is one member's share")
    _log.debug("loaded:\n%s", graph)
    try:
        purposes = {Purpose.EXPAND, Purpose.OPTIMISE} if optimise else {Purpose.EXPAND}
        if providers[0].widens_narrow_floats:
            purposes.add(Purpose.WIDEN)
        simplify(graph, purposes, lambda node: any(p.refusal(node) is None for p in providers))
        _log.debug("simplified:\n%s", graph)
        regions = place(graph, providers)
        batch = batch_axes(graph)
        pieces = (
            len(devices)
            if split.way == "data"
            else micro_batches(graph, len(devices))
            if len(devices) > 1
            else 1
        )
        if split.way == "data":
            partitions = [part for d in devices for part in lower(graph, regions, [d], only)]
        else:
            limits = [limit or math.inf for limit in split.memory_limits] or [math.inf] * len(
                devices
            )
            if len(devices) > 1:
                for stage, device in zip(
                    stages(regions[graph], Costs(graph, batch), limits), devices, strict=False
                ):
                    for region in stage.regions:
                        region.device = device
            devices = devices[: max(1, len(regions[graph]))]
            partitions = [*lower(graph, regions, devices, only)]
    finally:
        graph.constants.forget()  # the graph is full of cycles, so it lingers until a collection
    relied_on = frozenset().union(*graph.constants.relied_on)
    plan = Plan(
        tuple(partitions),
        relied_on,
        examples,
        tuple(graph.shared.notes),
        split.way,
        tuple(devices),
        batch,
        pieces,
    )
    _log.debug("planned:\n%s", plan)
    return plan
