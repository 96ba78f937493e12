"""The place stage: providers claim nodes in priority order, and the sets are put in order."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from itertools import product

import onnx_ir as ir

from tenure.core.errors import Fail, InvalidGraph, NotImplemented
from tenure.graph.definitions import DEFINITIONS
from tenure.graph.facts import about, binds_sizes, kind
from tenure.graph.model import Graph, Problem
from tenure.graph.schemas import schema_of
from tenure.planner.shards import ALL_REDUCE
from tenure.providers.contract import Provider

_MAX_NAMED = 3  # nodes listed for each cause


@dataclass(eq=False)
class Region:
    """A set of nodes that one provider lowers together."""

    provider: Provider
    nodes: Sequence[ir.Node]
    reason: str  # why the providers before it did not take them
    device: str = ""


def place(main: Graph, providers: Sequence[Provider]) -> dict[Graph, list[Region]]:
    """Place the main graph, and each variant of each body, into ordered regions."""
    problems = list(main.shared.problems)
    faulty = {problem.subject for problem in problems}
    regions: dict[Graph, list[Region]] = {}
    unclaimed: list[ir.Node] = []
    for graph in main.with_bodies():
        free = dict.fromkeys(node for node in graph if str(about(node).origins[0]) not in faulty)
        regions[graph] = []
        for node in [node for node in free if kind(node) == ALL_REDUCE]:
            regions[graph].append(Region(providers[0], [node], ""))
            del free[node]
        devices = dict.fromkeys(about(node).device for node in free)
        for (rank, provider), device in product(enumerate(providers), devices):
            offered = [node for node in free if about(node).device == device]
            for nodes in provider.claim(offered) if offered else ():
                if nodes and all(node in free for node in nodes):
                    reason = providers[rank - 1].refusal(nodes[0]) if rank else None
                    regions[graph].append(Region(provider, nodes, reason or "", device))
                    for node in nodes:
                        free.pop(node, None)
        unclaimed += free
    # A node is only decomposed if its producers were, so report other nodes' problems first.
    for excused in (DEFINITIONS, ()):
        nodes = [node for node in unclaimed if kind(node) not in excused]
        _report(list(dict.fromkeys([*problems, *(_unclaimed(n, providers[-1]) for n in nodes)])))
    return {graph: _in_order(graph, found) for graph, found in regions.items()}


def value_devices(regions: Sequence[Region], first_device: str) -> dict[ir.Value, str]:
    """The device that computes each value."""
    device_of: dict[ir.Value, str] = {}
    for region in regions:
        for node in region.nodes:
            devices = [region.device or first_device] * len(node.outputs)
            devices = about(node).attributes["members"] if kind(node) == ALL_REDUCE else devices
            device_of.update(zip(node.outputs, devices, strict=True))
    return device_of


def _unclaimed(node: ir.Node, last_resort: Provider) -> Problem:
    subject = str(about(node).origins[0])
    if schema_of(node) is None and about(node).operator is None:
        return Problem(Fail, subject, f"the domain {node.domain!r} has no such operator in Tenure")
    return Problem(NotImplemented, subject, last_resort.refusal(node) or "no provider claims it")


def _report(problems: Sequence[Problem]) -> None:
    """Raise one error for all problems, of the kind that onnxruntime would meet first."""
    if not problems:
        return
    subjects: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for problem in problems:
        subjects[problem.cause, problem.subject.rpartition(" (")[2]].append(problem.subject)
    lines = [
        f"  {', '.join(names[:_MAX_NAMED])}"
        + (f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else "")
        + f": {cause}"
        for (cause, _), names in subjects.items()
    ]
    kinds = {problem.error for problem in problems}
    error = next(kind for kind in (InvalidGraph, Fail, NotImplemented) if kind in kinds)
    raise error("\n".join(["the model has parts that cannot run:", *lines]))


def _in_order(graph: Graph, regions: Sequence[Region]) -> list[Region]:
    """Sort regions topologically, as near to the graph's order as they allow."""
    owners = {node: region for region in regions for node in region.nodes}
    sorter: TopologicalSorter[Region] = TopologicalSorter()
    positions: dict[Region, int] = {}
    binder: list[ir.Node] = []  # any later node may use the sizes that it binds
    for position, node in enumerate(graph):
        region = owners[node]
        positions[region] = position
        sorter.add(region, *{owners[other] for other in (*node.predecessors(), *binder)} - {region})
        binder = [node] if binds_sizes(node) else binder
    try:
        sorter.prepare()
    except CycleError as error:
        names = sorted({region.provider.name for region in error.args[1] if len(region.nodes) > 1})
        raise Fail(f"{' and '.join(names)} claimed a set that depends on its own results") from None
    ordered: list[Region] = []
    ready: list[tuple[int, Region]] = []
    while sorter.is_active():
        for region in sorter.get_ready():
            heapq.heappush(ready, (positions[region], region))
        ordered.append(heapq.heappop(ready)[1])
        sorter.done(ordered[-1])
    return ordered
