"""Models of one `com.microsoft` node."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Fed(NamedTuple):
    """An input of the model. The node's other inputs are weights."""

    array: np.ndarray


@dataclass
class Node:
    operator: str
    inputs: tuple
    attributes: dict
    outputs: tuple[int, ...]  # the positions of those that are used

    def __str__(self):
        present = "".join("-" if x is None else "x" for x in self.inputs)
        return "-".join([self.operator, present, *self.attributes])

    @property
    def arrays(self):
        return [x.array if isinstance(x, Fed) else x for x in self.inputs]

    @property
    def feeds(self):
        return {f"x{i}": x.array for i, x in enumerate(self.inputs) if isinstance(x, Fed)}

    def in_float16(self):
        def halved(x):
            if isinstance(x, Fed):
                return Fed(halved(x.array))
            return x.astype(np.float16) if x is not None and x.dtype == np.float32 else x

        return replace(self, inputs=tuple(map(halved, self.inputs)))

    def model(self, shapes="fixed"):
        """The `shapes` of its inputs are "fixed", "open" along each axis, or "absent"."""

        def declared(name, x):
            shape = {"fixed": x.shape, "open": [None] * x.ndim, "absent": None}[shapes]
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(x.dtype), shape
            )

        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        results = [f"y{i}" if i in self.outputs else "" for i in range(max(self.outputs) + 1)]
        domain, _, operator = self.operator.rpartition("::")
        domain = "" if operator == "SimplifiedLayerNormalization" else domain or "com.microsoft"
        outputs = [onnx.ValueInfoProto(name=name) for name in results if name]
        if operator == "MultiHeadAttention" and 3 in self.outputs:  # onnxruntime cannot infer it
            outputs[-1].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(
                self.arrays[0].dtype
            )
        graph = helper.make_graph(
            [helper.make_node(operator, names, results, "it", domain=domain, **self.attributes)],
            "test",
            [declared(name, x) for name, x in self.feeds.items()],
            outputs,
            [
                numpy_helper.from_array(np.asarray(x), name)
                for name, x in zip(names, self.inputs, strict=True)
                if name and not isinstance(x, Fed)
            ],
        )
        opsets = [helper.make_opsetid(*entry) for entry in ({domain: 1} | {"": 21}).items()]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)


def node(operator, *inputs, outputs=(0,), **attributes):
    return Node(operator, inputs, attributes, outputs)
