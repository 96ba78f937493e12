"""A plain interpreter over the reference operators, with no planning and no rewriting."""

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


def evaluate(model: onnx.ModelProto, feeds: dict) -> list[np.ndarray]:
    """The model's outputs, in order. A feed overrides an initializer of the same name."""
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values |= {name: np.asarray(feed) for name, feed in feeds.items()}
    opsets = opsets_of(model)
    for node in model.graph.node:
        inputs = [values[name] if name else None for name in node.input]
        values.update(zip(outputs_of(node), _run(node, inputs, opsets), strict=True))
    return [values[output.name] for output in model.graph.output]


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


def _run(node, inputs, opsets):
    if reason := refusal(node, opsets):
        raise NotImplementedError(f"{node.op_type} cannot run: {reason}")
    attributes = attributes_of(node, opsets)
    if _is_constant(node):
        ((name, value),) = attributes.items()
        return [np.asarray(value, CONSTANT_DTYPES.get(name))]
    return _operator_of(node, opsets)(inputs, attributes, len(outputs_of(node)))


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
    return value
