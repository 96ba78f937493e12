"""Takes the weights out of a model's graphs, and leaves only their names and types."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tenure.core.budget import afford
from tenure.core.dtypes import CODES, STRING, Array
from tenure.core.errors import InvalidGraph
from tenure.graph.tensors import read_tensor
from tenure.graph.validation import bodies_in, graphs_in, names_defined_by, nodes_in
from tenure.runtime.external import DataFiles

_LARGEST_INLINE_CONSTANT = 4096
_MAY_HOLD_TENSORS = (
    onnx.AttributeProto.TENSOR,
    onnx.AttributeProto.TENSORS,
    onnx.AttributeProto.GRAPH,
)


def take_weights(main: onnx.GraphProto, files: DataFiles) -> Iterator[tuple[str, Array]]:
    """All become initializers of the main graph. A body's is renamed if its name is not unique."""
    graphs = list(graphs_in(main))
    definitions = Counter(name for graph in graphs for name in set(names_defined_by(graph)))
    stubs: dict[str, onnx.TensorProto] = {}
    for number, graph in enumerate(graphs):
        parameters = {value.name for value in graph.input}
        for name, array in _take(graph, files):
            if not name or (number and name in parameters):
                continue  # nothing can read it, or the operator always passes a value for it
            if number and definitions[name] > 1:
                unique = f"{name} (graph {number})"
                graph.node.insert(0, helper.make_node("Identity", [unique], [name], name))
                name = unique
            code = CODES[array.dtype]
            stubs[name] = onnx.TensorProto(name=name, data_type=code, dims=array.shape)
            yield name, array
        if number:
            _compute_outputs(graph)
    main.initializer.extend(stubs.values())


def embed_external_data(model: onnx.ModelProto, files: DataFiles) -> None:
    """For the tensors that are no weights: those in attributes, and in functions."""
    attributes = [a for node in nodes_in(model) for a in node.attribute]
    attributes += [a for function in model.functions for a in function.attribute_proto]
    holders = (a for a in attributes if a.type in _MAY_HOLD_TENSORS)
    for tensor in (t for a in holders for t in (a.t, *a.tensors, *a.g.initializer)):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            array = read_tensor(tensor, files)
            afford(array.shape, array.dtype)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def weights_as_constants(function: onnx.FunctionProto) -> None:
    """A function's bodies are copied for each call, so their weights travel in Constant nodes."""
    for body in list(bodies_in(function.node)):
        parameters = {value.name for value in body.input}
        for name, array in list(_take(body, DataFiles(None))):
            if name not in parameters:
                tensor = numpy_helper.from_array(array)
                body.node.insert(0, helper.make_node("Constant", [], [name], name, value=tensor))
        _compute_outputs(body)
    for attribute in (a for node in function.node for a in node.attribute):
        if attribute.name == "sparse_value" and attribute.HasField("sparse_tensor"):
            dense = numpy_helper.from_array(_dense(attribute.sparse_tensor, DataFiles(None)))
            attribute.CopyFrom(helper.make_attribute("value", dense))


def _take(graph: onnx.GraphProto, files: DataFiles) -> Iterator[tuple[str, Array]]:
    for tensor in graph.initializer:
        yield tensor.name, read_tensor(tensor, files)
    for sparse in graph.sparse_initializer:
        yield sparse.values.name, _dense(sparse, files)
    del graph.initializer[:], graph.sparse_initializer[:]
    for index in reversed(range(len(graph.node))):
        node = graph.node[index]
        if (node.op_type, node.domain, len(node.attribute), len(node.output)) != (
            "Constant",
            "",
            1,
            1,
        ):
            continue
        content = node.attribute[0]
        if content.HasField("sparse_tensor"):
            yield node.output[0], _dense(content.sparse_tensor, files)
        elif content.t.external_data or content.t.ByteSize() > _LARGEST_INLINE_CONSTANT:
            content.t.name = node.output[0]
            yield node.output[0], read_tensor(content.t, files)
        else:
            continue
        del graph.node[index]


def _compute_outputs(body: onnx.GraphProto) -> None:
    """`onnx_ir` wants a body's outputs to be its own values, not outer ones or weights."""
    own = set(names_defined_by(body))
    for position, output in enumerate(body.output):
        if output.name not in own:
            copy = f"{output.name} (output {position})"
            body.node.append(helper.make_node("Identity", [output.name], [copy], copy))
            output.name = copy


def _dense(sparse: onnx.SparseTensorProto, files: DataFiles) -> Array:
    values, indices = read_tensor(sparse.values, files), read_tensor(sparse.indices, files)
    shape = tuple(sparse.dims)
    afford(shape, values.dtype)
    try:
        dense = (
            np.full(shape, "", STRING) if values.dtype == STRING else np.zeros(shape, values.dtype)
        )
        grid = shape if indices.ndim == 2 else (math.prod(shape),)
        places = np.ravel_multi_index(tuple(indices.reshape(len(values), len(grid)).T), grid)
        dense.reshape(-1)[places] = values
    except (ValueError, TypeError) as error:
        raise InvalidGraph(
            f"the indices of the sparse tensor {sparse.values.name!r} do not suit its "
            f"{values.size} values and its shape {shape}: {error}"
        ) from None
    return dense
