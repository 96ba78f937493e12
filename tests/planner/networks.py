"""Small models in the shapes that get split."""

import numpy as np

import tenure
from tests.graph.random_graphs import RandomGraph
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


class RandomNetwork(RandomGraph):
    """Only its batch is open, and it has many products with weights, so there is much to split."""

    def feeds_like(self, lengths):
        self.lengths = lengths[1], 2 * lengths[2]
        return self.feeds_of(7)

    def feeds_of(self, rows):
        return {"a": whole(self.rng, rows, *self.lengths)}

    def node(self, operator, *inputs, **attributes):
        """Only if it works for any number of rows."""
        name, example = super().node(operator, *inputs, **attributes), self.feeds
        for rows in (5, 1, 0) if name else ():
            self.feeds, last = self.feeds_of(rows), self.nodes.pop()
            kept = self.values.pop(name, None)
            works = super().node(operator, *inputs, **attributes)
            self.feeds = example
            if not works:
                return None
            self.nodes[-1] = last
            self.values |= {} if kept is None else {name: kept}
        return name

    def _model(self, outputs):
        proto = super()._model(outputs)
        for axis, length in enumerate(self.lengths, 1):
            proto.graph.input[0].type.tensor_type.shape.dim[axis].dim_value = length
        return proto

    def _add_projection(self, x):
        shape = (*self.values[x].shape[-1:], self.pick([2, 4, 6, 7]))
        self.node("MatMul", x, self.weight(np.sign(whole(self.rng, *shape))))

    def _add_transposed_projection(self, x):
        weights = self.weight(np.sign(whole(self.rng, 6, *self.values[x].shape[-1:])))
        if flipped := self.node("Transpose", weights):
            del self.values[flipped]
            self.node("MatMul", x, flipped)

    def _add_heads(self, x):
        shape = self.values[x].shape
        if len(shape) > 1 and shape[-1]:
            self.node("Reshape", x, self.weight([*[0] * (len(shape) - 1), 2, shape[-1] // 2]))

    def _add_gate(self, x):
        half = sum(self.values[x].shape[-1:]) // 2
        ends = ((0, half, -1), (half, 2 * half, -1))
        parts = [self.node("Slice", x, *(self.weight([n]) for n in each)) for each in ends]
        if all(parts):
            self.node("Mul", *parts)

    _add_another_projection = _add_projection
