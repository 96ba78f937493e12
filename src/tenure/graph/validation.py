"""Checks of a model's structure, without which no later stage would make sense.

`onnx.checker` is stricter than this, and refuses files that work. Types and attributes are
checked node by node, during inference.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import onnx

from tenure.core.errors import Fail, InvalidGraph, InvalidProtobuf


def validate(model: onnx.ModelProto) -> None:
    if not model.opset_import:
        raise InvalidProtobuf("the model imports no operator set: its file may be cut short")
    _check_opsets(model.opset_import)
    if sparse := [tensor.values.name for tensor in model.graph.sparse_initializer]:
        raise NotImplementedError(f"sparse initializers are not supported: {sparse}")
    graph = model.graph
    weights = [tensor.name for tensor in graph.initializer]
    stood_in_for = set(weights)
    fed = [value.name for value in graph.input if value.name not in stood_in_for]
    _check_values([*weights, *fed], graph.node, [value.name for value in graph.output])
    for function in model.functions:
        validate_function(function)


def validate_function(function: onnx.FunctionProto) -> None:
    _check_opsets(function.opset_import)
    _check_values(function.input, function.node, function.output)


def _check_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> None:
    newest = onnx.defs.onnx_opset_version()
    for opset in imports:
        if opset.domain in ("", "ai.onnx") and opset.version > newest:
            raise Fail(f"opset {opset.version} is used, but the newest known is {newest}")


def _check_values(
    given: Iterable[str], nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]
) -> None:
    """Each value is defined once, and none depends on itself."""
    definitions = Counter([*given, *(name for node in nodes for name in node.output if name)])
    if repeated := [name for name, count in definitions.items() if count > 1]:
        raise InvalidGraph(f"these values are defined more than once: {repeated}")
    for node in nodes:
        for name in filter(None, node.input):
            if name not in definitions:
                raise InvalidGraph(
                    f"node {node.name or node.op_type!r} reads {name!r}, which nothing defines"
                )
    if undefined := [name for name in outputs if name not in definitions]:
        raise InvalidGraph(f"nothing defines the outputs {undefined}")
    reads = {name: node.input for node in nodes for name in node.output if name}
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        raise InvalidGraph(
            f"the graph has a cycle: {' -> '.join(map(repr, error.args[1]))}"
        ) from None
