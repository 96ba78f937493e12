"""The nodes of a model's main graph, in the model's own terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import onnx

from tenure import ops
from tenure.core.dtypes import CODES, Array
from tenure.graph.facts import is_used
from tenure.graph.model import Graph
from tenure.graph.schemas import opset_of
from tenure.runtime.plan import Origin
from tenure.runtime.source import Request, Source
from tenure.runtime.weights import store_update


class Computed(NamedTuple):
    name: str
    origin: Origin
    inputs: tuple[str, ...]
    may_vary: bool  # from one run to the next, even with the same inputs


def computed_values(source: Source, request: Request) -> list[Computed]:
    """Those that the request depends on, in an order in which they can be computed."""
    nodes = onnx.ModelProto.FromString(source.skeleton).graph.node
    makers = {name: node for node in nodes for name in node.output if name}
    graph, values = Graph.main(source, request, {}, optimise=False), []
    for node in graph:
        operator = ops.find(node.domain, node.op_type, opset_of(node, graph.shared.opsets))
        may_vary = operator is not None and not operator.deterministic
        for name in (value.name or "" for value in node.outputs if is_used(value)):
            if maker := makers.get(name):  # not so for the inner values of a function
                origin = Origin(maker.name, maker.op_type)
                values.append(Computed(name, origin, tuple(maker.input), may_vary))
    return values


def with_values_fixed(source: Source, values: Mapping[str, Array]) -> Source:
    """These values become weights."""
    proto = onnx.ModelProto.FromString(source.skeleton)
    for node in proto.graph.node:
        node.output[:] = [f"{name} (unused)" if name in values else name for name in node.output]
    for name, array in values.items():
        proto.graph.initializer.add(name=name, data_type=CODES[array.dtype], dims=array.shape)
    weights = {**source.weights, **store_update(values)}
    return replace(source, skeleton=proto.SerializeToString(), weights=weights)
