"""Estimates the cost of each way to split, and chooses one for `split="auto"`."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import onnx_ir as ir

from tenure.graph.facts import facts
from tenure.graph.model import Graph
from tenure.plan.splits import WILL_NOT_PAY, BatchAxes, Split, Way
from tenure.planner.costs import TYPICAL_ROWS, Costs, weights_of
from tenure.planner.distribution import Assignment
from tenure.planner.pipeline import micro_batches, stages
from tenure.planner.placement import Region
from tenure.planner.shards import Sharding
from tenure.planner.tensor import assign_shards
from tenure.planner.unmerging import unmerge

_MIN_GAIN = 1.15  # less than this is within the error of the model


class Forecast(NamedTuple):
    """The estimated time and memory of one way to split."""

    seconds: float  # the time of one typical run
    weight_bytes: Sequence[float]  # on each device


def choose(
    graph: Graph,
    regions: Sequence[Region],
    batch: BatchAxes | None,
    split: Split,
    limits: Sequence[float],
) -> tuple[Way | None, str]:
    """Choose the quickest way that fits, or else the nearest to fitting, and say why."""
    model = _Model(graph, batch, split, len(limits))
    whole = model.unsplit()
    forecasts: dict[Way | None, Forecast] = {
        None: whole,
        "pipeline": model.pipeline(regions, limits),
    }
    if batch:
        forecasts["data"] = model.data()
    forecasts["tensor"] = model.tensor()

    def fullness(way: Way | None) -> float:
        return max(
            held / limit for held, limit in zip(forecasts[way].weight_bytes, limits, strict=False)
        )

    def score(way: Way | None) -> tuple[float, float]:
        return max(fullness(way), 1), forecasts[way].seconds * (_MIN_GAIN if way else 1)

    best = min(forecasts, key=score)
    figures = ", ".join(
        f"{way or 'unsplit'} {1e3 * forecast.seconds:.3g} ms"
        + " (does not fit)" * (fullness(way) > 1)
        for way, forecast in forecasts.items()
    )
    verdict = f"split={best!r} was chosen" if best else WILL_NOT_PAY
    return best, f"{verdict}. Forecasts for a typical run: {figures}"


class _Model:
    def __init__(self, graph: Graph, batch: BatchAxes | None, split: Split, count: int) -> None:
        self._graph, self._batch, self._split, self._count = graph, batch, split, count
        self._costs = Costs(graph, batch)
        # The threads that each device has to itself when all are busy.
        self._threads = split.threads / (count if split.shares_threads else 1)
        self._serial = sum(map(self._costs.seconds, graph))
        self._weights = sum(weights_of(graph).values())

    def unsplit(self) -> Forecast:
        return Forecast(self._serial / self._split.threads, [self._weights])

    def data(self) -> Forecast:
        ports = (*self._graph.inputs.values(), *self._graph.body.outputs)
        share = -(-TYPICAL_ROWS // self._count) / TYPICAL_ROWS
        transfer = self._transfer_seconds(sum(map(self._costs.nbytes, ports)), messages=2)
        return Forecast(
            self._serial * share / self._threads + transfer, [self._weights] * self._count
        )

    def pipeline(self, regions: Sequence[Region], limits: Sequence[float]) -> Forecast:
        """Forecast a pipeline: one piece passes all stages, the rest at the slowest's pace."""
        most = self._costs.number(micro_batches(self._graph, self._count)) if self._batch else 1
        pieces, cut = min(most, TYPICAL_ROWS), stages(regions, self._costs, limits)
        threads = self._threads if pieces > 1 else self._split.threads
        times = [
            s.seconds / threads / pieces + self._transfer_seconds(s.sent_bytes / pieces)
            for s in cut
        ]
        seconds = sum(times) + (pieces - 1) * max(times, default=0)
        return Forecast(seconds, [stage.weight_bytes for stage in cut] or [0])

    def tensor(self) -> Forecast:
        """Forecast a tensor split by the first device, which has the largest shares."""
        unmerge(self._graph)
        assignments = assign_shards(self._graph, [*map(str, range(self._count))])
        seconds, held = 0.0, {}
        for node, assignment in assignments.items():
            share, parts = _first_share(assignment), len(assignment.devices)
            seconds += self._costs.seconds(node) * share / self._threads
            for position, value in enumerate(node.inputs):
                if value and (recipe := facts(value).recipe):
                    axis = _sharded_axis(assignment, position)
                    held[recipe.key, axis] = recipe.nbytes * (1 if axis is None else share)
            for position, value in enumerate(node.outputs if assignment.divisions else ()):
                sharding = assignment.sharding(node, position)
                hops = _ring_passes(value, sharding, assignments) * (parts - 1)
                seconds += hops * self._transfer_seconds(self._costs.nbytes(value) / parts)
        return Forecast(seconds, [sum(held.values())] * self._count)

    def _transfer_seconds(self, nbytes: float, messages: int = 1) -> float:
        return messages * self._split.link.latency + nbytes / self._split.link.bandwidth


def _first_share(assignment: Assignment) -> float:
    for division in assignment.divisions:
        _, first, *_ = edges = [edge for edge in division.edges if isinstance(edge, int)]
        return first / edges[-1]
    return 1


def _sharded_axis(assignment: Assignment, position: int) -> int | None:
    return assignment.divisions[0].factor.inputs.get(position) if assignment.divisions else None


def _ring_passes(
    value: ir.Value, sharding: Sharding, assignments: Mapping[ir.Node, Assignment]
) -> int:
    """The ring passes that a divided node's result needs: 2 to reduce, 1 to gather, or 0."""
    for axis, _ in sharding.edges:
        onward = {_sharded_axis(assignments[use.node], use.idx) for use in value.uses()}
        return 0 if onward <= {axis} and not value.is_graph_output() else 1
    return 2
