"""Grows a graph beside an example run, so that each new node suits the example's values."""

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tenure import errors
from tests.ops.oracle import run_node

REFUSALS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    onnx.defs.SchemaError,
)
FAILURES = (ValueError, IndexError, errors.Error)  # of a reference operator, on unsuitable input
_MAX_ELEMENTS, _MAX_AXES = 3000, 5


class Unsuitable(Exception):
    """The opset has no such node, or the example cannot run it."""


class Scope:
    """The main graph or a body. `values` has the example's, those of outer scopes included."""

    def __init__(self, rng, opset, values, outer=None):
        self.rng, self.opset, self.values = rng, opset, dict(values)
        self.nodes, self.weights = [], []
        self.constants = dict(outer.constants) if outer else {}
        self.depth = outer.depth + 1 if outer else 0
        self._numbers = outer._numbers if outer else itertools.count()

    def pick(self, *choices):
        if not choices:
            raise Unsuitable
        return choices[self.rng.integers(len(choices))]

    def name(self):
        return f"v{next(self._numbers)}"

    def tensors(self, dtype=None):
        arrays = ((name, x) for name, x in self.values.items() if isinstance(x, np.ndarray))
        return [name for name, x in arrays if dtype is None or x.dtype == dtype]

    def weight(self, content):
        name = self.name()
        self.constants[name] = np.asarray(content)
        self.weights.append(numpy_helper.from_array(self.constants[name], name))
        return name

    def node(self, operator, *inputs, outputs=1, **named):
        """A named argument is an attribute or an input, as the opset has it. Arrays are weights."""
        try:
            schema = onnx.defs.get_schema(operator, self.opset)
        except REFUSALS:
            raise Unsuitable from None
        slots, inputs, attributes = [p.name for p in schema.inputs], dict(enumerate(inputs)), {}
        for name, given in named.items():
            if given is not None and name in slots:
                inputs[slots.index(name)] = given
            elif given is not None:
                attributes[name] = given.tolist() if isinstance(given, np.generic) else given
        listed = (inputs.get(position, "") for position in range(max(inputs, default=-1) + 1))
        names = [x if isinstance(x, str) else self.weight(x) for x in listed]
        results = [self.name() for _ in range(outputs)]
        self.add(helper.make_node(operator, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def add(self, node):
        known = self.constants | self.values
        try:
            if not any(attribute.HasField("g") for attribute in node.attribute):
                types = {name: type_of(known[name]) for name in node.input if name}
                schema = onnx.defs.get_schema(node.op_type, self.opset)
                opsets = [helper.make_opsetid("", self.opset)]
                onnx.shape_inference.infer_node_outputs(schema, node, types, opset_imports=opsets)
            results = run_node(node, known, {"": self.opset})
        except (*REFUSALS, *FAILURES, NotImplementedError):
            raise Unsuitable from None
        if not all(map(_is_small, results)):
            raise Unsuitable
        self.nodes.append(node)
        self.values.update(zip(node.output, results, strict=True))

    def graph(self, inputs, outputs):
        return helper.make_graph(self.nodes, self.name(), inputs, outputs, self.weights)

    def declared(self, name):
        return onnx.ValueInfoProto(name=name, type=type_of((self.constants | self.values)[name]))


def type_of(value):
    """With no shape."""
    if isinstance(value, list):
        return helper.make_sequence_type_proto(type_of(value[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)


def _is_small(value):
    if isinstance(value, list):
        return 0 < len(value) < 20 and all(map(_is_small, value))
    return value.size <= _MAX_ELEMENTS and value.ndim <= _MAX_AXES
