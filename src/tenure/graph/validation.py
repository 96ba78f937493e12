"""Checks of a model's structure, without which no later stage would make sense.

`onnx.checker` is stricter than this, and refuses files that work. Types and attributes are
checked node by node, during inference.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from graphlib import CycleError, TopologicalSorter

import onnx

from tenure.core.errors import Fail, InvalidGraph, InvalidProtobuf


def validate(model: onnx.ModelProto) -> None:
    if not model.opset_import:
        raise InvalidProtobuf("the model imports no operator set: its file may be cut short")
    _check_opsets(model.opset_import)
    _check_graph(model.graph, frozenset())
    for function in model.functions:
        validate_function(function)


def validate_function(function: onnx.FunctionProto) -> None:
    _check_opsets(function.opset_import)
    _check_values(function.input, function.node, function.output, frozenset())


def graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and all the bodies within it."""
    yield graph
    yield from bodies_in(graph.node)


def bodies_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.GraphProto]:
    """At any depth."""
    return (graph for node in nodes for body in _bodies(node) for graph in graphs_in(body))


def nodes_in(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """Those of the main graph, of functions, and of all their bodies."""
    for owner in (model.graph, *model.functions):
        for holder in (owner, *bodies_in(owner.node)):
            yield from holder.node


def names_defined_by(graph: onnx.GraphProto) -> list[str]:
    return [*_given(graph), *(name for node in graph.node for name in node.output if name)]


def _given(graph: onnx.GraphProto) -> list[str]:
    """Of several weights with one name the last counts, as in onnxruntime."""
    weights = {t.name for t in graph.initializer} | {
        t.values.name for t in graph.sparse_initializer
    }
    return [*weights, *(value.name for value in graph.input if value.name not in weights)]


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _check_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> None:
    newest = onnx.defs.onnx_opset_version()
    for opset in imports:
        if opset.domain in ("", "ai.onnx") and opset.version > newest:
            raise Fail(f"opset {opset.version} is used, but the newest known is {newest}")


def _check_text(names: Iterable[str | bytes]) -> None:
    if garbled := [name for name in names if isinstance(name, bytes)]:
        raise InvalidGraph(f"the name {garbled[0]!r} is not valid UTF-8: the file may be damaged")


def _check_graph(graph: onnx.GraphProto, outer: Set[str]) -> set[str]:
    return _check_values(_given(graph), graph.node, [value.name for value in graph.output], outer)


def _check_values(
    given: Iterable[str], nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], outer: Set[str]
) -> set[str]:
    """Each value is defined once, and none depends on itself. Returns the outer ones in use."""
    definitions = Counter([*given, *(name for node in nodes for name in node.output if name)])
    if repeated := [name for name, count in definitions.items() if count > 1]:
        raise InvalidGraph(f"these values are defined more than once: {repeated}")
    _check_text(definitions)
    visible = {*outer, *definitions}
    reads: dict[str, set[str]] = {}
    used = set(outputs)
    for node in nodes:
        inputs = set(filter(None, node.input))
        if undefined := sorted(inputs - visible):
            raise InvalidGraph(
                f"node {node.name or node.op_type!r} reads {undefined[0]!r}, which nothing defines"
            )
        _check_text((node.op_type, node.domain, *(a.name for a in node.attribute)))
        if untyped := [a.name for a in node.attribute if not (a.type or a.ref_attr_name)]:
            raise InvalidGraph(f"attribute {untyped[0]!r} of node {node.name!r} states no type")
        inputs.update(*(_check_graph(body, visible) for body in _bodies(node)))
        reads.update(dict.fromkeys(filter(None, node.output), inputs))
        used |= inputs
    if undefined := [name for name in outputs if name not in visible]:
        raise InvalidGraph(f"nothing defines the outputs {undefined}")
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        raise InvalidGraph(
            f"the graph has a cycle: {' -> '.join(map(repr, error.args[1]))}"
        ) from None
    return used - definitions.keys()
