"""Small valid models with feeds, for the fuzzer to damage. A family draws one from a generator."""

from typing import NamedTuple

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

from tests.graph import random_graphs
from tests.graph.definitions.microsoft.cases import CASES
from tests.graph.rewrites import patterns, test_qdq
from tests.ops.cases import all_cases
from tests.ops.ml import nodes, test_examples
from tests.ops.ml.nodes import pick
from tests.ops.test_examples import EXAMPLES
from tests.planner.test_annotations import annotated, spec
from tests.support import function, model, whole, with_functions

DATA_FILE = "weights.bin"

_BODIES = [
    "y = If(c) <then_branch = t () => (float[N, 4] p) { p = MatMul(x, w) },"
    " else_branch = e () => (float[N, 4] q) <float[4] v = {1, 2, 3, 4}> { q = Add(x, v) }>",
    "y, z = Loop(n, c, x) <body = b (int64 i, bool go, float[N, 4] s) => (on, t, u)"
    " { on = Identity(go)  t = MatMul(s, w)  u = Gather<axis = 1>(s, i) }>",
    "y, z = Scan(w, x) <num_scan_inputs = 1, scan_output_axes = [1], scan_input_directions = [1],"
    " body = b (float[4, 4] s, float[4] row) => (t, u) { t = Add(s, row)  u = Relu(row) }>",
    "s = SplitToSequence(x)  m = SequenceMap(s, w) <body = b (float[1, 4] a, float[4, 4] k) => (r)"
    " { r = MatMul(a, k) }>  y = ConcatFromSequence<axis = 0>(m)",
    "o = Optional(x)  h = OptionalHasElement(o)  y = If(h) <then_branch = t () => (p)"
    " { p = OptionalGetElement(o) }, else_branch = e () => (q) { q = Neg(x) }>",
]
_FUNCTIONS = [
    "Outer <gain, axis: int = 1> (a, k, c) => (r) { m = local.Inner<slope: float = @gain>(a, k)"
    " s = Softmax<axis: int = @axis>(m)"
    " r = If(c) <then_branch = t () => (p) { p = Neg(s) },"
    " else_branch = e () => (q) { q = Abs(a) }> }",
    "Inner <slope> (a, k) => (r) { two = Constant<value = float {2}>()  m = MatMul(a, k)"
    " d = Mul(m, two)  r = LeakyRelu<alpha: float = @slope>(d) }",
]


class Sample(NamedTuple):
    model: onnx.ModelProto
    feeds: dict
    data_file: bytes = b""


def standard_node(rng):
    """The expanded cases are few of the draws, since each is long and much like the next."""
    while "expanded" in (case := pick(rng, all_cases())).name and rng.random() < 0.95:
        pass
    return Sample(case.model, case.data_sets[0][0])


def awkward_node(rng):
    node, _ = pick(rng, EXAMPLES)
    return Sample(node.model, node.feeds)


def microsoft_node(rng):
    case = pick(rng, CASES)
    return Sample(case.model(pick(rng, ["fixed", "open", "absent"])), case.feeds)


def classical_node(rng):
    if rng.random() < 0.5:
        return Sample(*pick(rng, nodes.GENERATORS)(rng))
    return Sample(*pick(rng, test_examples.AGREED)[0])


def quantised_layer(rng):
    return Sample(*test_qdq.layer(rng, *pick(rng, test_qdq.PRODUCTS)))


def rewritten_pattern(rng):
    proto = patterns.graph(pick(rng, patterns.MATCHES)[1])
    read = {name for node in proto.graph.node for name in node.input}
    for unread in [weight for weight in proto.graph.initializer if weight.name not in read]:
        proto.graph.initializer.remove(unread)
    return Sample(proto, {name: whole(rng, 2, 3, 4, 6) for name in "xz"})


def random_graph(rng):
    proto, runs = random_graphs.random_case(rng.integers(2**32))
    return Sample(proto, runs[0])


def control_flow(rng):
    return _with_three_inputs(rng, pick(rng, _BODIES))


def functions(rng):
    sample = _with_three_inputs(rng, "y = local.Outer<gain = 0.5>(x, w, c)")
    with_functions(sample.model, *map(function, _FUNCTIONS))
    return sample


def stored_elsewhere(rng):
    """The weights lie in a file of their own, or are sparse."""
    proto, feeds, _ = _with_three_inputs(rng, "m = MatMul(x, w)  y = Add(m, b)")
    (weight,), places = proto.graph.initializer, pick(rng, [[0, 3], [[0, 0], [0, 3]]])
    content = weight.raw_data
    external_data_helper.set_external_data(weight, DATA_FILE, offset=8, length=len(content))
    weight.ClearField("raw_data")
    values, indices = numpy_helper.from_array(whole(rng, 2), "b"), np.array(places)
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [1, 4])
    if rng.random() < 0.5:
        proto.graph.sparse_initializer.append(sparse)
    else:
        proto.graph.node.insert(0, helper.make_node("Constant", [], ["b"], sparse_value=sparse))
    return Sample(proto, feeds, bytes(8) + content)


def sharded(rng):
    proto, feeds, _ = _with_three_inputs(rng, "m = MatMul(x, w)  r = Relu(m)  y = MatMul(r, w)")
    columns, rows = (spec("w", [0, 1], [(axis, 2)]) for axis in (1, 0))
    copies = spec("x", [-1], groups={-1: [0, 1]})
    hints = pick(rng, [{"m": [columns, copies], "y": rows}, {"m": 0, "y": 1}, {"m": [0, rows]}])
    return Sample(annotated(proto, 2, **hints), feeds)


def _with_three_inputs(rng, body):
    proto = model(f"(float[N, 4] x, bool c, int64 n) => (y) {{ {body} }}", w=whole(rng, 4, 4))
    return Sample(proto, {"x": whole(rng, 3, 4), "c": np.array(True), "n": np.array(2)})


FAMILIES = [
    *(standard_node, awkward_node, microsoft_node, classical_node, quantised_layer),
    *(rewritten_pattern, random_graph, control_flow, functions, stored_elsewhere, sharded),
]
