"""Assigns nodes to devices by the model's annotations, and infers what they leave out."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product

import onnx_ir as ir

from tenure.core.sizes import Shape, Size, minimum
from tenure.graph.axes import Factor, factors
from tenure.graph.facts import about, facts, is_typed, kind, shape
from tenure.graph.model import Graph
from tenure.graph.traits import ELEMENTWISE
from tenure.plan.recipes import Derived, Recipe
from tenure.plan.steps import Origin
from tenure.planner.annotations import Configuration, Spec, invalid
from tenure.planner.distribution import Assignment, undivided
from tenure.planner.shards import Division, ShardDevices, Sharding
from tenure.planner.slices import input_axes


def check_ranks(graph: Graph, configuration: Configuration) -> None:
    """Check the annotations against the inferred ranks.

    Only the first plan rejects anything. Later ones are for odd sizes, and skip what does not fit.
    """
    for origin, hint in () if graph.shared.examples else configuration.hints.items():
        for spec in hint.specs:
            value = graph.now(spec.tensor)
            known = None if value is None else facts(value).shape
            if known is not None and (cause := spec.misfit(len(known))):
                raise invalid(origin, cause)


def assign_annotated(
    graph: Graph, configuration: Configuration, devices: Sequence[str]
) -> dict[ir.Node, Assignment]:
    devices = devices[: configuration.device_count]
    shardings: dict[ir.Value, Sharding] = {}
    assignments = {}
    for node in graph:
        hints = {o: configuration.hints[o] for o in about(node).origins if o in configuration.hints}
        specs = [spec for hint in hints.values() for spec in hint.specs]
        stages = [hint.stage for hint in hints.values() if hint.stage is not None]
        stated = dict(_stated(graph, node.inputs, specs, devices))
        results = dict(_stated(graph, node.outputs, specs, devices))
        # A stage says where the node runs, however its inputs happen to lie.
        inherits = bool(stated or results or not stages)
        inherited = {
            p: shardings[v] for p, v in enumerate(node.inputs) if v in shardings and inherits
        }
        usual = [devices[max(stages) % len(devices)]] if stages else devices
        if stated and not graph.shared.examples:
            _check_constraints(node, stated, next(iter(hints)))
        assignment = _assign(node, stated, inherited, results, usual)._replace(afterwards=results)
        assignments[node] = assignment
        for position, value in enumerate(node.outputs):
            shardings[value] = results.get(position) or assignment.sharding(node, position)
    return assignments


def _stated(
    graph: Graph, values: Sequence[ir.Value | None], specs: Sequence[Spec], devices: Sequence[str]
) -> Iterator[tuple[int, Sharding]]:
    """The stated shardings of these inputs or outputs, traced through rewrites, by position."""
    for spec, (position, value) in product(specs, enumerate(values)):
        subject = graph.now(spec.tensor)
        if value is None or subject is None or facts(subject).shape is None:
            continue
        rank, recipes = len(shape(subject)), (facts(value).recipe, facts(subject).recipe)
        moved = [*range(rank)] if value is subject else _moved_axes(*recipes)
        if moved is not None and spec.misfit(rank) is None:
            counts = ((moved[axis], count) for axis, count in spec.counts if count > 1)
            edges = tuple((axis, _even_edges(shape(value)[axis], n)) for axis, n in counts)
            groups = tuple(tuple(devices[d] for d in group) for group in spec.devices)
            yield position, Sharding(edges, groups)


def _moved_axes(recipe: Recipe | None, source: Recipe | None) -> list[int] | None:
    """Where each axis of a constant is, after folding has transposed, cast or scaled it."""
    if recipe is None or source is None or len(recipe.shape) != len(source.shape):
        return None
    lengths, axes = recipe.shape, [*range(len(recipe.shape))]
    while recipe.key != source.key:
        if not isinstance(recipe, Derived) or (inner := recipe.inputs[0]) is None:
            return None
        earlier = [(input_axes(recipe, axis) or [None])[0] for axis in axes]
        axes = [axis if at is None else at for axis, at in zip(axes, earlier, strict=True)]
        if [inner.shape[a : a + 1] for a in axes] != [(n,) for n in lengths]:
            return None
        recipe = inner
    return sorted(range(len(axes)), key=axes.__getitem__)


def _even_edges(length: Size, count: int) -> Shape:
    """The boundaries of even shards, as `numpy.array_split` places them."""
    inner = (
        share * (length // count) + minimum(share, length % count) for share in range(1, count)
    )
    return (0, *inner, length)


def _check_constraints(node: ir.Node, stated: Mapping[int, Sharding], origin: Origin) -> None:
    """Raise an error unless the stated shardings of a node's inputs suit each other."""
    if not is_typed(node) or kind(node) not in (*ELEMENTWISE, "MatMul"):
        return
    counts = {p: {axis: len(edges) for axis, edges in s.edges} for p, s in stated.items()}
    for factor in factors(node):
        if len({counts[p].get(axis) for p, axis in factor.inputs.items() if p in stated}) > 1:
            raise invalid(origin, "its inputs are not sharded alike along an axis that they share")
    if any(edges[-1] == 1 for sharding in stated.values() for _, edges in sharding.edges):
        raise invalid(origin, "an axis of length 1 cannot be sharded")
    divisions = _divisions(node, stated, {})
    if not all(_common_devices(divisions, stated, {})):
        raise invalid(origin, "no device holds all the input shards that an output shard needs")


def _assign(
    node: ir.Node,
    stated: Mapping[int, Sharding],
    inherited: Mapping[int, Sharding],
    results: Mapping[int, Sharding],
    usual: Sequence[str],
) -> Assignment:
    """Divide a node by the first shardings of its inputs or outputs that it can follow."""
    inputs = {**stated, **{p: sharding for p, sharding in inherited.items() if p not in stated}}
    divisions = _divisions(node, inputs, {})
    outputs = {} if divisions else results
    divisions = divisions or _divisions(node, {}, outputs)
    rest = {position: sharding for position, sharding in inputs.items() if position not in stated}
    preferences = [_common_devices(divisions, stated, outputs)] if stated or outputs else []
    preferences += [_common_devices(divisions, rest, {})] if rest else []
    preferences += [_common_devices(divisions, {p: s}, {}) for p, s in reversed(inputs.items())]
    cells = Assignment(divisions, ()).cells()
    devices = tuple(
        next((preferred[cell] for preferred in preferences if preferred[cell]), tuple(usual))
        for cell in range(len(cells))
    )
    return Assignment(divisions, devices) if divisions else undivided(node, devices[0])


def _divisions(
    node: ir.Node, inputs: Mapping[int, Sharding], outputs: Mapping[int, Sharding]
) -> list[Division]:
    """The divisions that follow from shardings. Other sharded axes must be gathered."""
    found = [
        Division(factor, edges)
        for shardings, is_input in ((inputs, True), (outputs, False))
        for position, sharding in shardings.items()
        for axis, edges in sharding.edges
        for factor in factors(node)
        if _axis(factor, position, is_input) == axis
    ]
    divisions: list[Division] = []
    for division in (division for division in found if division.fits(node)):
        if all(division.factor != other.factor for other in divisions):
            divisions.append(division)
    return divisions


def _axis(factor: Factor, position: int, is_input: bool) -> int | None:
    return (factor.inputs if is_input else dict(enumerate(factor.outputs))).get(position)


def _common_devices(
    divisions: Sequence[Division], inputs: Mapping[int, Sharding], outputs: Mapping[int, Sharding]
) -> ShardDevices:
    """The devices, for each cell, that hold part of what it reads or writes of every tensor."""
    tensors = [(p, s, True) for p, s in inputs.items()]
    tensors += [(p, s, False) for p, s in outputs.items()]

    def holders(
        cell: Sequence[int], position: int, sharding: Sharding, is_input: bool
    ) -> list[str]:
        shares = {
            (_axis(d.factor, position, is_input), len(d.edges)): share
            for d, share in zip(divisions, cell, strict=True)
        }
        wanted = [shares.get((axis, len(edges))) for axis, edges in sharding.edges]
        grid = product(*(range(len(edges) - 1) for _, edges in sharding.edges))
        return [
            device
            for shard, devices in zip(grid, sharding.devices, strict=True)
            if all(share in (None, index) for share, index in zip(wanted, shard, strict=True))
            for device in devices
        ]

    def common(cell: Sequence[int]) -> tuple[str, ...]:
        first, *others = (holders(cell, *tensor) for tensor in tensors)
        return tuple(d for d in dict.fromkeys(first) if all(d in other for other in others))

    return tuple(map(common, Assignment(divisions, ()).cells()))
