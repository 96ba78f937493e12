"""A plain interpreter over the reference operators, with no planning and no rewriting."""

from functools import partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tenure import ops

CONSTANT_DTYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_string": object,
    "value_strings": object,
}


def evaluate(model: onnx.ModelProto, feeds: dict) -> list:
    """The model's outputs, in order. A feed overrides an initializer of the same name.

    The feed of an input that is declared a sequence, a map or an optional stays as it is.
    """
    containers = {v.name for v in model.graph.input if not v.type.HasField("tensor_type")}
    fed = {name: feed if name in containers else np.asarray(feed) for name, feed in feeds.items()}
    return _evaluate(model.graph, opsets_of(model), {}, fed)


def _evaluate(graph, opsets, outer, fed):
    values = outer | {tensor.name: _plain(tensor) for tensor in graph.initializer}
    values |= {tensor.values.name: _plain(tensor) for tensor in graph.sparse_initializer} | fed
    for node in graph.node:
        values.update(zip(outputs_of(node), run_node(node, values, opsets), strict=True))
    return [values[output.name] for output in graph.output]


def refusal(node, opsets):
    """Why `evaluate` would not run this node, if it would not."""
    if _is_constant(node):
        return None
    operator = _operator_of(node, opsets)
    if operator is None:
        return "it has no reference operator"
    return operator.refusal(attributes_of(node, opsets))


def opsets_of(model):
    return {_domain_of(entry): entry.version for entry in model.opset_import}


def outputs_of(node):
    """The names of a node's outputs, without those omitted at the end."""
    names = list(node.output)
    while names and not names[-1]:
        names.pop()
    return names


def attributes_of(node, opsets):
    """A node's attributes, over the defaults of its schema, as plain values."""
    domain = _domain_of(node)
    defaults = []
    if onnx.defs.has(node.op_type, opsets[domain], domain):
        schema = onnx.defs.get_schema(node.op_type, opsets[domain], domain)
        defaults = [attribute.default_value for attribute in schema.attributes.values()]
    return {
        attribute.name: _plain(helper.get_attribute_value(attribute))
        for attribute in (*defaults, *node.attribute)
        if attribute.type != onnx.AttributeProto.UNDEFINED
    }


def run_node(node, values, opsets):
    if reason := refusal(node, opsets):
        raise NotImplementedError(f"{node.op_type} cannot run: {reason}")
    attributes = attributes_of(node, opsets)
    if _is_constant(node):
        ((name, value),) = attributes.items()
        return [np.asarray(value, CONSTANT_DTYPES.get(name))]
    if node.op_type in ("Loop", "Scan"):
        attributes |= _about_body(node, attributes)
    for name, value in attributes.items():
        if isinstance(value, onnx.GraphProto):
            attributes[name] = partial(_call, value, opsets, values)
    inputs = [values[name] if name else None for name in node.input]
    return _operator_of(node, opsets)(inputs, attributes, len(outputs_of(node)))


def _call(body, opsets, outer, arguments):
    names = [value.name for value in body.input]
    return _evaluate(body, opsets, outer, dict(zip(names, arguments, strict=True)))


def _about_body(node, attributes):
    """What planning would tell a Loop or a Scan, from the types that its body declares."""
    body, is_loop = attributes["body"], node.op_type == "Loop"
    first_scanned = len(body.input) - (1 if is_loop else attributes["num_scan_inputs"])
    blanks = [
        np.empty(
            [0, *(axis.dim_value for axis in type_.shape.dim)],
            helper.tensor_dtype_to_np_dtype(type_.elem_type or onnx.TensorProto.FLOAT),
        )
        for type_ in (value.type.tensor_type for value in body.output[first_scanned:])
    ]
    ranks = tuple(min(len(value.type.tensor_type.shape.dim), 1) for value in body.input[:2])
    return {"blanks": blanks, "ranks": ranks} if is_loop else {"blanks": blanks}


def _operator_of(node, opsets):
    domain = _domain_of(node)
    return ops.find(domain, node.op_type, opsets[domain])


def _is_constant(node):
    return (_domain_of(node), node.op_type) == ("", "Constant")


def _domain_of(proto):
    return "" if proto.domain == "ai.onnx" else proto.domain


def _plain(value):
    match value:
        case bytes():
            return value.decode()
        case list():
            return tuple(map(_plain, value))
        case onnx.TensorProto():
            return numpy_helper.to_array(value)
        case onnx.SparseTensorProto():
            entries, indices = _plain(value.values), _plain(value.indices)
            dense = np.full(tuple(value.dims), "" if entries.dtype == object else 0, entries.dtype)
            dense.put(
                indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dense.shape),
                entries,
            )
            return dense
    return value
