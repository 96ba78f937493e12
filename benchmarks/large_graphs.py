"""Generators of large graphs, in the forms that would expose a pass that is not linear."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tenure import NodeArg
from tenure.cli.arrays import Feeds

WIDTH = 8  # columns of every tensor; the number of rows is dynamic


class Builder:
    """Builds an ONNX graph node by node, naming its values."""

    def __init__(self) -> None:
        self.graph = onnx.GraphProto(name="large")

    def input(self, width: int = WIDTH) -> str:
        name = f"x{len(self.graph.input)}"
        self.graph.input.append(_tensor(name, ["rows", width]))
        return name

    def weight(self, content: object, dtype: type = np.float32) -> str:
        name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(content, dtype), name))
        return name

    def op(self, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{self.graph.name}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def model(self, outputs: Sequence[str]) -> onnx.ModelProto:
        self.graph.output.extend(map(_tensor, outputs))
        return helper.make_model(
            self.graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)]
        )


def chain(nodes: int) -> onnx.ModelProto:
    """Elementwise nodes in a row, a third of which read the input."""
    g = Builder()
    y = x = g.input()
    half = g.weight(0.5)
    for _ in range(nodes // 3):
        y = g.op("Add", g.op("Mul", g.op("Tanh", y), half), x)
    return g.model([y])


def layers(nodes: int) -> onnx.ModelProto:
    """A residual network, with weights of its own in each layer."""
    g, rng = Builder(), np.random.default_rng(0)
    y = g.input()
    for _ in range(nodes // 5):
        matrix, bias = rng.normal(0, 0.01, (WIDTH, WIDTH)), rng.normal(0, 0.01, WIDTH)
        hidden = g.op("Relu", g.op("Add", g.op("MatMul", y, g.weight(matrix)), g.weight(bias)))
        y = g.op("LayerNormalization", g.op("Add", y, hidden), g.weight(np.ones(WIDTH)))
    return g.model([y])


def fan(nodes: int) -> onnx.ModelProto:
    """A value that fans out to many branches, which one node then joins."""
    g, rng = Builder(), np.random.default_rng(0)
    x, branches = g.op("Sigmoid", g.input()), []
    for _ in range(nodes // 6):
        y = g.op("MatMul", x, g.weight(rng.normal(size=(WIDTH, WIDTH))))
        y = g.op("Relu", g.op("Add", y, g.weight(rng.normal(size=WIDTH))))
        branches.append(g.op("Identity", g.op("Softmax", g.op("Mul", y, x))))
    return g.model([g.op("Concat", *branches, axis=1)])


def ports(nodes: int) -> onnx.ModelProto:
    """Many inputs, each with a size of its own, and as many outputs."""
    g = Builder()
    y, outputs = g.input(), []
    for _ in range(nodes // 4):
        y = g.op("Tanh", g.op("Add", y, g.input()))
        outputs.append(g.op("Identity", g.op("Neg", y)))
    return g.model(outputs)


def shapes(nodes: int) -> onnx.ModelProto:
    """The arithmetic on shapes that exporters write around each Reshape."""
    g = Builder()
    y = g.input()
    zero, two, rest, row = (g.weight([n], np.int64) for n in (0, 2, -1, WIDTH))
    for _ in range(nodes // 9):
        rows = g.op("Gather", g.op("Shape", y), zero)
        doubled = g.op("Mul", rows, two)
        halves = g.op("Reshape", y, g.op("Concat", doubled, rest, axis=0))
        y = g.op("Reshape", g.op("Softmax", halves), g.op("Concat", rows, row, axis=0))
        y = g.op("Neg", y)
    return g.model([y])


def fallbacks(nodes: int) -> onnx.ModelProto:
    """A chain in which every other node has no kernel, and sizes known only at run time."""
    g = Builder()
    y = g.input()
    keep = g.weight([True] * WIDTH, np.bool_)
    for _ in range(nodes // 2):
        y = g.op("Tanh", g.op("Compress", y, keep, axis=1))
    return g.model([y])


def branches(nodes: int) -> onnx.ModelProto:
    """A row of If nodes that depend on data."""
    g = Builder()
    y = g.input()
    positive = g.op("Greater", g.op("ReduceSum", y, keepdims=0), g.weight(0))

    def body(operator: str) -> onnx.GraphProto:
        inner = Builder()
        inner.graph.name = f"{y}{operator}"
        result = inner.op("Neg", inner.op("Tanh", inner.op("Neg", inner.op(operator, y))))
        return inner.model([result]).graph

    for _ in range(nodes // 9):
        y = g.op("If", positive, then_branch=body("Cos"), else_branch=body("Sin"))
    return g.model([y])


def constants(nodes: int) -> onnx.ModelProto:
    """A running sum of weights, all of which could be folded."""
    g, rng = Builder(), np.random.default_rng(0)
    total = g.weight(np.zeros(WIDTH))
    for _ in range(nodes // 2):
        total = g.op("Add", g.op("Neg", total), g.weight(rng.normal(size=WIDTH)))
    return g.model([g.op("Add", g.input(), total)])


KINDS: dict[str, Callable[[int], onnx.ModelProto]] = {
    kind.__name__: kind
    for kind in (chain, layers, fan, ports, shapes, fallbacks, branches, constants)
}


def feeds_for(inputs: Sequence[NodeArg]) -> Feeds:
    rng = np.random.default_rng(0)
    return {x.name: rng.standard_normal((3, x.shape[1]), np.float32) for x in inputs}


def _tensor(name: str, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
