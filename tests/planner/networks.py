"""Small models in the shapes that get split."""

from contextlib import suppress

import numpy as np
import onnx
from onnx import helper

import tenure
from tests.graph.growing import Unsuitable
from tests.graph.random_graphs import RandomScope
from tests.support import model, normal, options, whole


def split(proto, way, count=2, *, checked=False, **keywords):
    settings = options()
    settings.add_session_config_entry("tenure.checked", str(int(checked)))
    context = tenure.Context(count)
    return tenure.InferenceSession(proto, settings, context=context, split=way, **keywords)


def perceptron(blocks, width=16, hidden=64):
    rng, weights, body = np.random.default_rng(0), {}, ""
    for i in range(blocks):
        body += f"w{i} = MatMul(v{i}, up{i})  r{i} = Relu(w{i})  v{i + 1} = MatMul(r{i}, down{i}) "
        weights |= {f"up{i}": whole(rng, width, hidden), f"down{i}": whole(rng, hidden, width)}
    return model(f"(float[N, {width}] v0) => (v{blocks}) {{ {body} }}", **weights)


def tokens(rows, length):
    return {"ids": np.random.default_rng(0).integers(0, 50, (rows, length))}


_PROJECTIONS = {
    "separate": """
        pq@ = MatMul(n@, wq@)  bq@ = Add(pq@, bias@)  pk@ = MatMul(n@, wk@)  pv@ = MatMul(n@, wv@)
        hq@ = Reshape(bq@, heads)  hk@ = Reshape(pk@, groups)  hv@ = Reshape(pv@, groups)""",
    "merged": """
        p@ = MatMul(n@, wqkv@)  pq@, pk@, pv@ = Split<axis = -1, num_outputs = 3>(p@)
        hq@ = Reshape(pq@, heads)  hk@ = Reshape(pk@, heads)  hv@ = Reshape(pv@, heads)""",
    "stacked": """
        p@ = MatMul(n@, wqkv@)  s@ = Reshape(p@, stack)  hq@ = Gather<axis = 2>(s@, zero)
        hk@ = Gather<axis = 2>(s@, one)  hv@ = Gather<axis = 2>(s@, two)""",
}
_BLOCK = """
    rq@ = Reshape(hq@, by_group)  rk@ = Unsqueeze(hk@, three)  rv@ = Unsqueeze(hv@, three)
    q@ = Transpose<perm = [0, 2, 3, 1, 4]>(rq@)  k@ = Transpose<perm = [0, 2, 3, 4, 1]>(rk@)
    v@ = Transpose<perm = [0, 2, 3, 1, 4]>(rv@)
    scores@ = MatMul(q@, k@)  weights@ = Softmax(scores@)  mixed@ = MatMul(weights@, v@)
    t@ = Transpose<perm = [0, 3, 1, 2, 4]>(mixed@)  joined@ = Reshape(t@, flat)
    o@ = MatMul(joined@, wo@)  a@ = Add(x@, o@)
    m@ = LayerNormalization(a@, gain)  both@ = MatMul(m@, wup@)
    gate@, up@ = Split<axis = -1, num_outputs = 2>(both@)
    g@ = Sigmoid(gate@)  h@ = Mul(g@, up@)  d@ = MatMul(h@, wdown@)  x# = Add(a@, d@)
"""


def transformer(
    layout="separate", heads=4, groups=4, *, layers=2, width=24, vocabulary=51, head=True
):
    """With gated feed-forward blocks. `groups` counts the heads of keys and values."""
    rng, size = np.random.default_rng(0), 8
    shapes = {
        "wq": (width, heads * size),
        "wk": (width, groups * size),
        "wv": (width, groups * size),
        "wqkv": (width, 3 * heads * size),
        "bias": (heads * size,),
        "wo": (heads * size, width),
        "wup": (width, 4 * width),
        "wdown": (2 * width, width),
    }
    layer = f"n@ = LayerNormalization(x@, gain) {_PROJECTIONS[layout]} {_BLOCK}"
    body = " ".join(layer.replace("@", str(i)).replace("#", str(i + 1)) for i in range(layers))
    weights = {
        f"{name}{i}": normal(rng, *shape) / 4
        for i in range(layers)
        for name, shape in shapes.items()
        if f"{name}@" in layer
    }
    weights["table"] = normal(rng, vocabulary, width)
    weights |= {"out": normal(rng, width, vocabulary)} if head else {}
    return model(
        f"""(int64[B, S] ids) => (y) {{
            x0 = Gather(table, ids)  {body}
            last = LayerNormalization(x{layers}, gain)
            y = {"MatMul(last, out)" if head else "Neg(last)"}
        }}""",
        **weights,
        gain=np.ones(width, np.float32),
        heads=[0, 0, heads, size],
        groups=[0, 0, groups, size],
        by_group=[0, 0, groups, heads // groups, size],
        stack=[0, 0, 3, heads, size],
        flat=[0, 0, heads * size],
        zero=0,
        one=1,
        two=2,
        three=[3],
    )


def random_network(seed):
    """Like `random_case`, but only the batch is open, and many nodes are products with weights."""
    rng = np.random.default_rng(seed)
    lengths = rng.choice([2, 3, 4, 6], rng.integers(1, 4)).tolist()
    runs = [{"a": whole(rng, rows, *lengths)} for rows in (7, 2, 1, 0)]
    main = _Network(rng, int(rng.choice([11, 13, 18, 24])), runs[0])
    main.grow(rng.integers(2, 12))
    read = {name for node in main.nodes for name in node.input}
    names = [name for node in main.nodes for name in node.output if name not in read]
    graph = main.graph(
        [helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, ["N", *lengths])],
        [onnx.ValueInfoProto(name=name) for name in names],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", main.opset)]), runs


class _Network(RandomScope):
    def grow(self, count):
        makers = [self._project, self._project, self._into_heads, self._gate, self._add_convolution]
        while len(self.nodes) < count:
            with suppress(Unsuitable):
                self.pick(*makers)(self.tensors()[-1])
            super().grow(len(self.nodes) + self.pick(0, 1))

    def _project(self, x):
        weights = self.like(x, self.shape(x, 2)[-1], self.pick(2, 4, 6, 7))
        self.node("MatMul", x, self.node("Transpose", weights.T) if self.flag() else weights)

    def _into_heads(self, x):
        *leading, width = self.shape(x, 2)
        self.node("Reshape", x, [*[0] * len(leading), 2, width // 2])

    def _gate(self, x):
        half = self.shape(x, 2)[-1] // 2
        self.node("Mul", *(self.node("Slice", x, [at], [at + half], [-1]) for at in (0, half)))
