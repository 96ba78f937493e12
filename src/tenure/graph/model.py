"""A graph on its way to a plan, and the edits that keep what is known about it true."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from tenure.core.dtypes import Array, DType
from tenure.core.errors import Error, InvalidGraph, NotImplemented
from tenure.core.sizes import Shape, Symbol
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import (
    Constants,
    ValueFacts,
    about,
    binds_sizes,
    facts,
    is_used,
    kind,
    new_value,
    operands,
)
from tenure.graph.functions import to_proto
from tenure.graph.shapes import COLLECTIVES
from tenure.runtime.constants import Weight, literal
from tenure.runtime.functions import reachable
from tenure.runtime.plan import Origin
from tenure.runtime.source import Port, Request, Source


class Problem(NamedTuple):
    """Why a node or an input is unsupported. All are reported together."""

    error: type[Error]
    subject: str
    cause: str


class Graph:
    """The nodes that a request needs, in an order in which they can run."""

    def __init__(self, source: Source, request: Request, example: Mapping[Symbol, int]) -> None:
        model = _deserialise(source)
        self.body = model.graph
        self.opsets = {"" if d == "ai.onnx" else d: v for d, v in self.body.opset_imports.items()}
        self.has_peers = any(kind(node) in COLLECTIVES for node in self)
        self.sizes = Assumptions(example, restartable=not self.has_peers)
        self.constants = Constants(source.weights)
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.phase = 0  # how many nodes so far give sizes that depend on data

        values = {value.name: value for node in self.body for value in node.outputs}
        values |= {value.name: value for value in self.body.inputs} | {**self.body.initializers}
        self._fetches = request.fetches
        self.body.outputs[:] = [values[name] for name in request.fetches]

        ranks = dict(request.ranks)
        ports = [*source.inputs, *(port for port in source.overridable if port.name in ranks)]
        self.inputs = {port.name: values[port.name] for port in ports}
        for port in ports:
            self._type_input(port, ranks.get(port.name))
        for name, array in source.weights.items():
            if name not in self.inputs:
                recipe = Weight(array.dtype, array.shape, name)
                self.replace(values[name], self.constants.value(recipe))
        self.sweep()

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
        return dict(zip(self._fetches, self.body.outputs, strict=True))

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

    def replace(self, old: ir.Value, new: ir.Value) -> None:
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

    def _type_input(self, port: Port, rank: int | None) -> None:
        known = facts(self.inputs[port.name])
        known.dtype = port.dtype
        if port.dtype is None:
            cause = f"it is not a tensor of a stated element type, but {port.type or 'untyped'}"
            self.problems.append(Problem(NotImplemented, f"input {port.name!r}", cause))
        declared = port.shape if port.shape is not None or rank is None else (None,) * rank
        if declared is not None:
            known.shape = tuple(
                n if isinstance(n, int) else self.sizes.introduce(Symbol(port.name, axis), 0)
                for axis, n in enumerate(declared)
            )


def _deserialise(source: Source) -> ir.Model:
    proto = onnx.ModelProto.FromString(source.skeleton)
    proto.functions.extend(map(to_proto, reachable(source.functions, source.calls).values()))
    try:
        model = ir.serde.deserialize_model(proto)
        for function in model.functions.values():  # each keeps the opsets that it was written for
            for position, result in enumerate(function.outputs):
                # The inliner renames each result, so it must not be an argument, or another result.
                if result.producer() is None or result in function.outputs[:position]:
                    function.append(copy := ir.node("Identity", [result]))
                    function.outputs[position] = copy.outputs[0]
            for node in function.all_nodes():
                node.version = function.opset_imports.get(node.domain)
            function.opset_imports.clear()
        if model.functions:
            InlinePass()(model)
        model.graph.sort()
    except (RuntimeError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InvalidGraph(f"the model is malformed: {cause}") from error
    return model
