"""Seeded near misses: a graph that a rewrite is meant for, with one or two things changed."""

from contextlib import suppress

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.graph.growing import Scope, Unsuitable
from tests.graph.judging import awkward
from tests.graph.rewrites.patterns import MATCHES, OTHER_MATCHES, graph
from tests.support import whole

_PATTERNS = [*(body for _, body in MATCHES), *OTHER_MATCHES]
_SIBLINGS = [
    ["Add", "Sub", "Mul", "Div", "Max", "Pow", "MatMul"],
    ["ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"],
    ["Erf", "Tanh", "Sqrt", "Exp", "Log", "Reciprocal", "Softmax", "LogSoftmax"],
    ["Equal", "Less"],
    ["IsNaN", "IsInf"],
    ["Reshape", "Expand"],
]
_EXTREMES = 0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan


def near_miss(seed):
    """A model, and feeds for several runs. Equal sizes let a wrong axis go unnoticed."""
    rng = np.random.default_rng(seed)

    def feeds(batch, rows, columns, numbers=whole):
        return {name: numbers(rng, batch, 3, rows, columns) for name in "xz"}

    lengths = [[3, 3, 3], [2, 4, 4], [1, 5, 18]][rng.integers(3)]
    runs = [feeds(*lengths), *(feeds(*lengths, awkward) for _ in range(3))]
    runs += [feeds(*rng.choice([0, 1, 1, 3, 3, 20], 3)) for _ in range(2)]
    runs.append(runs[0] | {"z": feeds(*np.where(rng.random(3) < 0.5, lengths, 1))["z"]})
    pattern = _PATTERNS[seed % len(_PATTERNS)]
    while True:
        with suppress(Unsuitable):
            mutant = _Mutant(rng, graph(pattern), runs[0])
            return mutant.mutated(rng.integers(1, 3)), runs


class _Mutant(Scope):
    def __init__(self, rng, model, feeds):
        super().__init__(rng, model.opset_import[0].version, feeds)
        self._model, self._graph = model, model.graph

    def mutated(self, count):
        changes = [getattr(self, name) for name in dir(self) if name.startswith("_change_")]
        for _ in range(count):
            node = self.pick(*self._graph.node)
            self.pick(*changes)(node, self.pick(*range(len(node.input))))
        self.constants = {t.name: numpy_helper.to_array(t) for t in self._graph.initializer}
        for node in self._graph.node:
            self.add(node)
        return self._model

    def _constant(self, name):
        return self.pick(*(tensor for tensor in self._graph.initializer if tensor.name == name))

    def _insert(self, node, position, operator, *others, **attributes):
        new = helper.make_node(
            operator, [node.input[position], *others], [self.name()], **attributes
        )
        node.input[position] = new.output[0]
        self._graph.node.insert(list(self._graph.node).index(node), new)

    def _change_attribute(self, node, _):
        known = onnx.defs.get_schema(node.op_type, self.opset).attributes.values()
        defaults = {a.name: a.default_value for a in known if a.default_value.name}
        attributes = defaults | {a.name: a for a in node.attribute}
        name = self.pick(*sorted(attributes))
        match old := helper.get_attribute_value(attributes[name]):
            case int() if name == "axis":
                new = self.pick(*range(-4, 4))
            case int() if name in ("to", "stash_type"):
                new = self.pick(TensorProto.FLOAT16, TensorProto.DOUBLE)
            case int():
                new = self.pick(0, 1) if old < 2 else old + self.pick(-1, 1)
            case float():
                new = self.pick(0.0, 1.0, old * 2)
            case [int(), *_]:
                new = self.rng.permutation(old).tolist()
            case _:
                raise Unsuitable
        kept = [*(a for a in node.attribute if a.name != name), helper.make_attribute(name, new)]
        del node.attribute[:]
        node.attribute.extend(kept)

    def _change_constant(self, node, position):
        new = numpy_helper.to_array(self._constant(node.input[position])).copy()
        place = self.pick(*range(new.size))
        old = new.flat[place]
        floats = new.dtype.kind == "f"
        choices = (-old, old * 1.001, *_EXTREMES) if floats else (*range(-4, 4), not old)
        new.flat[place] = self.pick(*choices)
        self._replace_constant(node, position, new)

    def _change_breadth(self, node, position):
        old = numpy_helper.to_array(self._constant(node.input[position]))
        wider = [(1,) * 5, (2, 1, 1, 1, 1), (3, 1, 1), (3,), (0, 1, 1, 1, 1), (*old.shape, 1)]
        try:
            new = self.pick(old * np.ones(self.pick(*wider), old.dtype), old[..., None], old[None])
        except ValueError:
            raise Unsuitable from None
        self._replace_constant(node, position, np.asarray(new))

    def _replace_constant(self, node, position, array):
        node.input[position] = self.name()
        self._graph.initializer.append(numpy_helper.from_array(array, node.input[position]))

    def _change_order(self, node, _):
        node.input[:] = self.rng.permutation(list(node.input))

    def _change_operand(self, node, position):
        earlier = self._graph.node[: list(self._graph.node).index(node)]
        node.input[position] = self.pick("x", "z", *(other.output[0] for other in earlier))

    def _change_operator(self, node, _):
        node.op_type = self.pick(*self.pick(*(kin for kin in _SIBLINGS if node.op_type in kin)))

    def _change_outputs(self, node, _):
        name = node.output[0]
        if self.pick(True, False):
            self._graph.node.append(helper.make_node("Neg", [name], [name := self.name()]))
        if name not in (output.name for output in self._graph.output):
            self._graph.output.add(name=name)

    def _change_precision(self, node, position):
        self._insert(node, position, "Cast", to=self.pick(TensorProto.FLOAT16, TensorProto.INT32))
        self._insert(node, position, "Cast", to=TensorProto.FLOAT)

    def _change_layout(self, node, position):
        self._insert(node, position, "Transpose", perm=self.rng.permutation(4).tolist())

    def _change_extent(self, node, position):
        axes = self.pick("last", "last_two", "third")
        self._insert(node, position, "ReduceMax", axes, keepdims=self.pick(0, 1))
