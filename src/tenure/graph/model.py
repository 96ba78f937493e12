"""A graph on its way to a plan, and the edits that keep what is known about it true."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import onnx_ir as ir

from tenure.core.dtypes import Array, DType
from tenure.core.errors import Error, InvalidGraph, ResourceExhausted
from tenure.core.sizes import RANK, Shape, Symbol
from tenure.graph.assumptions import Assumptions
from tenure.graph.deserialise import deserialise
from tenure.graph.facts import (
    Constants,
    Guess,
    ValueFacts,
    about,
    binds_sizes,
    facts,
    is_used,
    kind,
    new_value,
    operands,
)
from tenure.graph.shapes import COLLECTIVES
from tenure.runtime.constants import Weight, literal
from tenure.runtime.plan import Examples, Origin
from tenure.runtime.source import Port, Request, Source

MOST_AXES = 32


class Problem(NamedTuple):
    """Why a node or an input is unsupported. All are reported together."""

    error: type[Error]
    subject: str
    cause: str


class Shared(NamedTuple):
    """What the main graph and all bodies have in common."""

    opsets: Mapping[str, int]
    examples: Examples
    optimise: bool
    constants: Constants
    problems: list[Problem]
    notes: list[str]


class Graph:
    """Nodes in an order in which they can run: those that a request needs, or those of a body."""

    def __init__(
        self, body: ir.Graph, sizes: Assumptions, shared: Shared, scope: str = "", depth: int = 0
    ) -> None:
        self.body = body
        self.sizes = sizes
        self.shared = shared
        self.scope = scope  # which variant of which body it is
        self.depth = depth  # of nesting
        self.constants = shared.constants
        self.phase = 0  # how many nodes so far give sizes that depend on data
        self.inputs: dict[str, ir.Value] = {}
        self._named: Mapping[str | None, ir.Value] = {}
        self._successors: dict[ir.Value, ir.Value] = {}
        self.fetches = tuple(map(str, range(len(body.outputs))))

    @classmethod
    def main(cls, source: Source, request: Request, examples: Examples, *, optimise: bool) -> Self:
        body = deserialise(source).graph
        opsets = {"" if d == "ai.onnx" else d: v for d, v in body.opset_imports.items()}
        has_peers = any(kind(node) in COLLECTIVES for node in body)
        sizes = Assumptions(examples.get("", ({},))[0], restartable=not has_peers)
        shared = Shared(opsets, examples, optimise, Constants(source.weights), [], [])
        graph = cls(body, sizes, shared)

        values = {value.name: value for node in body for value in node.outputs}
        values |= {value.name: value for value in body.inputs} | {**body.initializers}
        graph.fetches, graph._named = request.fetches, values
        body.outputs[:] = [values[name] for name in request.fetches]

        ranks = dict(request.ranks)
        for port in (*source.inputs, *(port for port in source.overridable if port.name in ranks)):
            graph._add_input(port, values[port.name], ranks.get(port.name))
        for name, array in source.weights.items():
            if name not in graph.inputs:
                recipe = Weight(array.dtype, array.shape, name)
                graph.replace(values[name], graph.constants.value(recipe))
        graph.sweep()
        return graph

    @property
    def has_peers(self) -> bool:
        return not self.sizes.restartable

    def with_bodies(self) -> Iterator["Graph"]:
        yield self
        for node in self:
            for variant in chain(*about(node).bodies.values()):
                yield from variant.with_bodies()

    def __iter__(self) -> Iterator[ir.Node]:
        return iter(self.body)

    def __str__(self) -> str:
        def typed(value: ir.Value | None) -> str:
            known = ValueFacts() if value is None else facts(value)
            name = "constant" if known.recipe else known.elements or (value and value.name)
            return f"{name}: {known.dtype}{known.shape}"

        return "\n".join(
            f"{', '.join(map(typed, node.outputs))} = "
            f"{node.op_type}({', '.join(map(typed, node.inputs))})"
            for node in self
        )

    @property
    def outputs(self) -> dict[str, ir.Value]:
        return dict(zip(self.fetches, self.body.outputs, strict=True))

    def sizes_value(self, elements: Array, dtype: DType) -> ir.Value:
        """A value for an array of sizes: a constant, unless one of them is symbolic."""
        sizes: Shape = tuple(map(self.sizes.resolve, elements.flat))
        if all(isinstance(size, int) for size in sizes):
            return self.constants.value(literal(np.array(sizes, dtype).reshape(elements.shape)))
        return new_value(ValueFacts(dtype, elements.shape, elements=sizes))

    def refresh(self, value: ir.Value) -> None:
        """Respell a value's sizes with the equalities learnt since they were inferred."""
        known = facts(value)
        known.shape = known.shape and tuple(map(self.sizes.resolve, known.shape))
        known.elements = known.elements and tuple(map(self.sizes.resolve, known.elements))

    def refresh_all(self) -> None:
        for value in (*self.inputs.values(), *self.body.outputs):
            self.refresh(value)
        for node in self:
            for value in (*operands(node), *node.outputs):
                self.refresh(value)

    def now(self, name: str) -> ir.Value | None:
        """What stands for one of the model's values, after all edits so far."""
        value = self._named.get(name)
        while value in self._successors:
            value = self._successors[value]
        return value

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        if new is not old:
            self._successors[old] = new
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    def supersede(self, node: ir.Node, values: Sequence[ir.Value]) -> None:
        for old, new in zip(node.outputs, values, strict=True):
            self.replace(old, new)
        self.body.remove(node, safe=True)

    def remove_if_dead(self, last: ir.Node) -> list[Origin]:
        """Remove the node and all that only it needed, and return their origins in order."""
        origins: list[Origin] = []
        pending = [last]
        while pending:
            node = pending.pop()
            # Later shapes may use the sizes that a node binds, without reading its outputs.
            if node.graph is None or binds_sizes(node) or any(map(is_used, node.outputs)):
                continue
            pending += node.predecessors()
            origins[:0] = about(node).origins
            self.body.remove(node, safe=True)
        return origins

    def sweep(self) -> None:
        for node in reversed(list(self.body)):
            self.remove_if_dead(node)

    def guess_shape(self, value: ir.Value, name: str, guess: Guess, *, sure_of_rank: bool) -> None:
        """Give the value symbols that are bound in the current phase, and guard what is guessed."""
        known, sizes = facts(value), self.sizes
        # Variants learn from each other's examples, so they agree on names. Other graphs must not.
        name = f"{self.depth}:{name}" if self.depth else name
        if known.container is not None:
            known.inner_shape = guess
            return
        if guess is None or not (sure_of_rank or sizes.restartable):
            return
        if not sure_of_rank:
            known.binds = (rank := Symbol(name, RANK),)
            if sizes.example.get(rank, len(guess)) != len(guess):
                guess = (None,) * sizes.example[rank]
            sizes.equal(sizes.introduce(rank, self.phase), len(guess))
        if len(guess) > MOST_AXES:
            raise ResourceExhausted(f"{name!r} has {len(guess)} axes, and the limit is {MOST_AXES}")
        axes = [Symbol(name, axis) for axis in range(len(guess))]
        lengths = [sizes.introduce(symbol, self.phase) for symbol in axes]
        for length, hint in zip(lengths, guess, strict=True):
            if hint is not None:
                sizes.equal(length, hint)
        known.binds += tuple(axes)
        known.shape = tuple(map(sizes.resolve, lengths))

    def _add_input(self, port: Port, value: ir.Value, rank: int | None) -> None:
        self.inputs[port.name], known = value, facts(value)
        known.dtype, known.container = port.dtype, port.container
        if known.type is None:
            cause = "the model does not state its type"
            self.shared.problems.append(Problem(InvalidGraph, f"input {port.name!r}", cause))
        declared = port.shape if port.shape is not None or rank is None else (None,) * rank
        if declared is None:
            return
        if port.container is not None:
            known.inner_shape = (None,) * len(declared)
            return
        axes = {a: Symbol(port.name, a) for a, n in enumerate(declared) if not isinstance(n, int)}
        known.binds = tuple(axes.values())
        known.shape = tuple(
            n if isinstance(n, int) else self.sizes.introduce(axes[axis], 0)
            for axis, n in enumerate(declared)
        )
