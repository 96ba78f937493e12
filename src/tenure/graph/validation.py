"""Checks of a model's structure, without which no later stage would make sense.

`onnx.checker` is stricter than this, and refuses files that work. Types and attributes are
checked node by node, during inference.
"""

from collections import Counter
from graphlib import CycleError, TopologicalSorter

import onnx

from tenure.core.errors import Fail, InvalidGraph, InvalidProtobuf


def validate(model: onnx.ModelProto) -> None:
    if not model.opset_import:
        raise InvalidProtobuf("the model imports no operator set: its file may be cut short")
    newest = onnx.defs.onnx_opset_version()
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version > newest:
            raise Fail(f"the model uses opset {opset.version}, but the newest known is {newest}")
    if sparse := [tensor.values.name for tensor in model.graph.sparse_initializer]:
        raise NotImplementedError(f"sparse initializers are not supported: {sparse}")
    _check_values(model.graph)


def _check_values(graph: onnx.GraphProto) -> None:
    weights = [tensor.name for tensor in graph.initializer]
    produced = [name for node in graph.node for name in node.output if name]
    stood_in_for = set(weights)
    fed = [value.name for value in graph.input if value.name not in stood_in_for]
    definitions = Counter([*weights, *fed, *produced])
    if repeated := [name for name, count in definitions.items() if count > 1]:
        raise InvalidGraph(f"these values are defined more than once: {repeated}")
    for node in graph.node:
        for name in filter(None, node.input):
            if name not in definitions:
                raise InvalidGraph(f"node {node.name!r} reads {name!r}, which nothing defines")
    if undefined := [value.name for value in graph.output if value.name not in definitions]:
        raise InvalidGraph(f"nothing defines the outputs {undefined}")
    reads = {name: node.input for node in graph.node for name in node.output if name}
    try:
        TopologicalSorter(reads).prepare()
    except CycleError as error:
        raise InvalidGraph(
            f"the graph has a cycle: {' -> '.join(map(repr, error.args[1]))}"
        ) from None
