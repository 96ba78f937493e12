"""Refuses a model that is too large or too deeply nested, before any work that grows with it."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from typing import NamedTuple

import onnx

from tenure.core import errors
from tenure.core.limits import (
    MAX_AXES,
    MAX_BODY_DEPTH,
    MAX_CALL_DEPTH,
    MAX_NODES,
    MAX_OPERANDS,
    MAX_TYPE_DEPTH,
    check_limit,
)
from tenure.plan.functions import Definitions, FunctionId

_INNER_TYPES = {
    "sequence_type": "elem_type",
    "optional_type": "elem_type",
    "map_type": "value_type",
}


def check_as_written(*owners: onnx.GraphProto | onnx.FunctionProto) -> None:
    """Check the limits before inlining. This does not recurse, so it can guard all that does."""
    nodes, pending = 0, [(owner, 0) for owner in owners]
    while pending:
        owner, depth = pending.pop()
        nodes += len(owner.node)
        check_limit(nodes, MAX_NODES, "the model has at least", "nodes")
        check_limit(depth, MAX_BODY_DEPTH, "the model nests bodies at least", "deep")
        if widest := max(owner.node, key=lambda node: len(node.input), default=None):
            subject = f"node {widest.name or widest.op_type!r} has"
            check_limit(len(widest.input), MAX_OPERANDS, subject, "inputs")
        attributes = [attribute for node in owner.node for attribute in node.attribute]
        if isinstance(owner, onnx.FunctionProto):
            attributes += owner.attribute_proto
            values = [*owner.value_info]
        else:
            values = [*owner.input, *owner.output, *owner.value_info]
            for tensor in owner.initializer:
                check_limit(len(tensor.dims), MAX_AXES, f"tensor {tensor.name!r} has", "axes")
        for value in values:
            _check_type(value.type, value.name)
        for attribute in attributes:
            if attribute.HasField("tp"):
                _check_type(attribute.tp, attribute.name)
        pending += [(body, depth + 1) for body in _graphs(attributes)]


def check_as_inlined(model: onnx.ModelProto, functions: Definitions) -> None:
    """Check the limits as if `functions`, the model's, were inlined, which can be exponential."""
    protos = dict(zip(functions, model.functions, strict=True))
    calls = {name: function.calls & functions.keys() for name, function in functions.items()}
    extents: dict[FunctionId, _Extent] = {}
    for name in TopologicalSorter(calls).static_order():
        extents[name] = _check(_measure(protos[name].node, extents), f"function {str(name)!r}")
    _check(_measure(model.graph.node, extents), "the model")


class _Extent(NamedTuple):
    nodes: int = 0
    bodies: int = 0  # how deeply bodies nest
    calls: int = 0  # how deeply calls nest


def _measure(nodes: Sequence[onnx.NodeProto], functions: Mapping[FunctionId, _Extent]) -> _Extent:
    parts = [_Extent(len(nodes))]
    for node in nodes:
        if any(a.type == a.GRAPH and a.ref_attr_name for a in node.attribute):
            raise errors.NotImplemented(
                f"a function's {node.op_type} node takes its body from an attribute of the call. "
                "Write the body in the function itself."
            )
        bodies = (_measure(graph.node, functions) for graph in _graphs(node.attribute))
        parts += [body._replace(bodies=body.bodies + 1) for body in bodies]
        domain = "" if node.domain == "ai.onnx" else node.domain
        if called := functions.get(FunctionId(domain, node.op_type, node.overload)):
            parts.append(called._replace(calls=called.calls + 1))
    counts, depths, calls = zip(*parts, strict=True)
    return _Extent(sum(counts), max(depths), max(calls))


def _check(extent: _Extent, subject: str) -> _Extent:
    check_limit(extent.calls, MAX_CALL_DEPTH, f"{subject} nests calls of functions", "deep")
    subject = f"with its calls inlined, {subject}"
    check_limit(extent.nodes, MAX_NODES, f"{subject} has", "nodes")
    check_limit(extent.bodies, MAX_BODY_DEPTH, f"{subject} nests bodies", "deep")
    return extent


def _graphs(attributes: Iterable[onnx.AttributeProto]) -> list[onnx.GraphProto]:
    return [graph for a in attributes for graph in ([a.g] if a.HasField("g") else a.graphs)]


def _check_type(type_: onnx.TypeProto, name: str) -> None:
    depth = 0
    while (kind := type_.WhichOneof("value")) in _INNER_TYPES:
        type_, depth = getattr(getattr(type_, kind), _INNER_TYPES[kind]), depth + 1
    check_limit(depth, MAX_TYPE_DEPTH, f"the type of {name!r} nests containers", "deep")
    check_limit(len(type_.tensor_type.shape.dim), MAX_AXES, f"{name!r} is declared with", "axes")
