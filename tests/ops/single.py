"""Running one node, for tables of examples."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import defs, helper, numpy_helper

from tests.ops.oracle import evaluate

NEWEST = defs.onnx_opset_version()


class Tensors(list):
    """An input that is a sequence."""


class Node(NamedTuple):
    operator: str
    opset: int
    inputs: tuple[np.ndarray | None, ...]
    attributes: dict[str, Any]
    outputs: int

    def __str__(self):
        return f"{self.operator}-{self.opset}"

    @property
    def feeds(self):
        return {f"x{i}": x for i, x in enumerate(self.inputs) if x is not None}

    @property
    def model(self):
        inputs = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        outputs = [f"y{i}" for i in range(self.outputs)]
        graph = helper.make_graph(
            [helper.make_node(self.operator, inputs, outputs, **self.attributes)],
            str(self),
            [helper.make_value_info(name, _type_of(x)) for name, x in self.feeds.items()],
            list(map(helper.make_empty_tensor_value_info, outputs)),
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)])

    def run(self):
        """The only output, or a list of several."""
        results = evaluate(self.model, self.feeds)
        return results[0] if self.outputs == 1 else results


def _type_of(x):
    if isinstance(x, Tensors):
        return helper.make_sequence_type_proto(_type_of(x[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)


def node(name, *inputs, outputs=1, **attributes):
    """`name` is "Relu" for the newest opset, or "Relu-7"."""
    operator, _, opset = name.partition("-")
    arrays = tuple(x if x is None or isinstance(x, Tensors) else np.array(x) for x in inputs)
    for array in arrays:
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    attributes = {
        key: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
        for key, value in attributes.items()
    }
    return Node(operator, int(opset or NEWEST), arrays, attributes, outputs)


def _arrays_of(dtype):
    return lambda values: np.array(values, dtype)


f16, bf16, f32, f64 = map(_arrays_of, (np.float16, ml_dtypes.bfloat16, np.float32, np.float64))
i8, i32, i64, u8, u64 = map(_arrays_of, (np.int8, np.int32, np.int64, np.uint8, np.uint64))


def texts(*values):
    return np.array(values, object)


def zeros(*shape):
    return np.zeros(shape, np.float32)


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
