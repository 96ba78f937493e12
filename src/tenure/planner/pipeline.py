"""Cuts a sequence of regions into stages of about equal cost, where little data crosses."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tenure.core.sizes import Size, clamp, symbols
from tenure.graph.facts import facts
from tenure.graph.model import Graph
from tenure.planner.costs import Costs, reading, weights_of, work
from tenure.planner.placement import Region

_SLACK = 0.06  # the fraction of a stage's cost by which a cut may move to send less data
_ROOM = 1.15  # a device may hold this many times the least share of weights that fits
_PIECES_PER_STAGE = 8  # with this many, under a ninth of the time goes on filling and draining
_MIN_WORK = 200_000_000  # multiply-adds per piece and stage: some 4 ms, which dwarfs overheads
_MIN_WORK_PER_READING = 3  # a piece's work must outweigh its reading all the weights again


class Stage(NamedTuple):
    """The consecutive regions that one device runs, and their costs."""

    regions: Sequence[Region]
    seconds: float
    weight_bytes: int
    sent_bytes: int  # to later stages


def stages(regions: Sequence[Region], costs: Costs, limits: Sequence[float]) -> list[Stage]:
    """Cut the regions into one stage for each memory limit, if there are enough regions."""
    count = min(len(limits), len(regions))
    done = [*accumulate((sum(map(costs.seconds, r.nodes)) for r in regions), initial=0.0)]
    crossing, weights = _crossing_bytes(regions, costs), [weights_of(r.nodes) for r in regions]
    budgets, cuts = _budgets(weights, limits[:count]), [0]
    for number in range(1, count):
        start, left = cuts[-1], count - number
        share = (done[-1] - done[start]) / (left + 1)
        earliest = len(regions) - _reach(weights[::-1], budgets[number:][::-1])
        latest = start + _reach(weights[start:], [budgets[number - 1]])
        possible = range(start + 1, len(regions) - left + 1)
        fitting = [cut for cut in possible if earliest <= cut <= latest] or possible
        misses = {cut: abs(done[cut] - done[start] - share) for cut in fitting}
        tolerated = min(misses.values()) + _SLACK * share
        cuts.append(min((max(m, tolerated), crossing[c], m, c) for c, m in misses.items())[-1])
    return [
        Stage(regions[a:b], done[b] - done[a], _total(weights[a:b]), crossing[b])
        for a, b in pairwise([*cuts, len(regions)])
    ]


def micro_batches(graph: Graph, stage_count: int) -> Size:
    """How many pieces to cut a batch into, by the sizes of the feeds."""
    fed = {symbol for value in graph.inputs.values() for symbol in facts(value).binds}
    total = sum(size for size in map(work, graph) if symbols(size) <= fed)
    weights = sum(size for size in map(reading, graph) if isinstance(size, int))
    least = max(_MIN_WORK * stage_count, _MIN_WORK_PER_READING * weights)
    return clamp(total // least, stage_count, _PIECES_PER_STAGE * stage_count)


def _budgets(weights: Sequence[Mapping[bytes, int]], limits: Sequence[float]) -> Sequence[float]:
    """The bytes of weights for each device. An even spread leaves runs the most room."""
    total = _total(weights)
    if total <= min(limits, default=math.inf):
        return limits
    limits = [min(limit, total) for limit in limits]

    def suffices(percent: int) -> bool:
        return _reach(weights, [limit * percent / 100 for limit in limits]) == len(weights)

    least = bisect_left(range(100), True, key=suffices) / 100
    return [limit * min(least * _ROOM, (least + 1) / 2) for limit in limits]


def _reach(weights: Sequence[Mapping[bytes, int]], budgets: Sequence[float]) -> int:
    """How many regions from the start fit on these devices, if each is filled in turn."""
    position = 0
    for room in budgets:
        held: set[bytes] = set()
        for needed in weights[position:]:
            room -= sum(nbytes for key, nbytes in needed.items() if key not in held)
            if room < 0:
                break
            held |= needed.keys()
            position += 1
    return position


def _total(weights: Sequence[Mapping[bytes, int]]) -> int:
    return sum({key: nbytes for some in weights for key, nbytes in some.items()}.values())


def _crossing_bytes(regions: Sequence[Region], costs: Costs) -> list[int]:
    """The bytes that cross a cut before each region, and after the last."""
    positions = {node: number for number, region in enumerate(regions) for node in region.nodes}
    changes = [0] * (len(regions) + 1)
    for node, born in positions.items():
        for value in node.outputs:
            last = max((positions[reader] for reader in value.consumers()), default=born)
            changes[born + 1] += costs.nbytes(value)
            changes[last + 1] -= costs.nbytes(value)
    return list(accumulate(changes))
