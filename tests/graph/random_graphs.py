"""Seeded random graphs, with open input sizes, over the operators that kernels implement."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.ops.oracle import evaluate
from tests.support import whole


class RandomGraph:
    """Grows a graph beside an example run, so that each new node suits the example's shapes."""

    def __init__(self, seed, size=14):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights = [], []
        self.feeds = self.feeds_like(self.rng.integers(2, 7, 3))
        self.values = dict(self.feeds)
        makers = [getattr(self, name) for name in dir(self) if name.startswith("_add_")]
        while len(self.nodes) < size:
            self.pick(makers)(self.pick(list(self.values)[-4:]))
        read = {name for node in self.nodes for name in node.input}
        self.model = self._model([n for node in self.nodes for n in node.output if n not in read])

    def feeds_like(self, lengths):
        return {"a": whole(self.rng, *lengths), "b": whole(self.rng, *lengths[1:])}

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def weight(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def node(self, operator, *inputs, **attributes):
        """Add the node if the example can run it, and it keeps values small enough to be exact."""
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        try:
            (value,) = evaluate(self._model([name]), self.feeds)
        except ValueError:
            value = None
        if value is None or value.size > 5000 or value.ndim > 5 or abs(value).max(initial=0) > 500:
            self.nodes.pop()
            return None
        if value.dtype == np.float32:
            self.values[name] = value
        return name

    def axis(self, x):
        rank = max(self.values[x].ndim, 1)
        return int(self.rng.integers(-rank, rank))

    def _model(self, outputs):
        inputs = [
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * feed.ndim)
            for name, feed in self.feeds.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.weights)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])

    def _add_unary(self, x):
        self.node(self.pick(["Neg", "Relu", "Abs", "Identity"]), x)

    def _add_binary(self, x):
        self.node(self.pick(["Add", "Sub", "Mul", "Max"]), x, self.pick(list(self.values)))

    def _add_bias(self, x):
        shape = [self.pick([1, n]) for n in self.values[x].shape[self.axis(x) :]]
        self.node("Add", self.weight(whole(self.rng, *shape)), x)

    def _add_transpose(self, x):
        if rank := self.values[x].ndim:
            self.node("Transpose", x, perm=self.rng.permutation(rank).tolist())

    def _add_reshape(self, x):
        shape = self.pick([[-1], [0, -1], [0, 0, -1], [-1, 2], [0, 1, -1], [2, -1, 1]])
        self.node("Reshape", x, self.weight(shape))

    def _add_reshape_like(self, x):
        if shape := self.node("Shape", self.pick(list(self.values))):
            self.node(self.pick(["Reshape", "Expand"]), x, shape)

    def _add_size_arithmetic(self, x):
        length = self.node("Shape", x, start=-1)
        bound = self.node(
            self.pick(["Sub", "Div", "Mul"]), length, self.weight([self.pick([2, -1])])
        )
        ends = self.rng.permutation([bound, self.weight([self.pick([0, 1, 100])])])
        self.node("Slice", x, *ends, self.weight([self.axis(x)]))

    def _add_axis(self, x):
        operator = self.pick(["Unsqueeze", "Squeeze"])
        self.node(operator, x, self.weight([self.axis(x)]))

    def _add_flatten(self, x):
        self.node("Flatten", x, axis=self.axis(x))

    def _add_slice(self, x):
        start, end, step = self.pick(
            [(1, 99, 1), (0, -1, 1), (-1, -99, -1), (0, 99, 2), (-2, 9, 1)]
        )
        self.node("Slice", x, *(self.weight([n]) for n in (start, end, self.axis(x), step)))

    def _add_concat(self, x):
        self.node("Concat", x, self.pick([x, *self.values]), axis=self.axis(x))

    def _add_reduction(self, x):
        axes, keep = self.weight([self.axis(x)]), self.pick([0, 1])
        self.node(self.pick(["ReduceSum", "ReduceMax"]), x, axes, keepdims=keep)

    def _add_matmul(self, x):
        depth = self.values[x].shape[-1:]
        self.node("MatMul", x, self.pick([*self.values, self.weight(whole(self.rng, *depth, 3))]))

    def _add_gather(self, x):
        if self.values[x].size:
            self.node("Gather", x, self.weight(self.pick([0, -1, [[0, -1]]])), axis=self.axis(x))

    def _add_convolution(self, x):
        if (shape := self.values[x].shape)[2:] and self.values[x].size:
            taps = [self.pick([1, 2]) for _ in shape[2:]]
            weights = self.weight(whole(self.rng, 3, shape[1], *taps))
            self.node("Conv", x, weights, pads=[self.pick([0, 1])] * 2 * len(taps))

    def _add_numpy_step(self, x):
        self.node("CumSum", x, self.weight(self.axis(x)))

    def _add_size_from_data(self, x):
        if self.values[x].ndim and (places := self.node("NonZero", x)):
            self.node("Cast", places, to=onnx.TensorProto.FLOAT)
