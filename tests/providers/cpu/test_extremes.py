"""Kernels at the edges: offsets beyond 32 bits, empty axes, and windows that reach very far."""

import itertools
import re

import numpy as np
import pytest

import tenure
from tests.ops.oracle import evaluate
from tests.support import CPU, assert_close, checked_session, model, whole

RNG = np.random.default_rng(0)
CONSTANTS = {
    "zero": 0,
    "one": 1,
    "half": 0.5,
    "first": [0],
    "second": [1],
    "picks": [2, 0, -1],
    "pads": [1, 1, 1, 1],
    "scales": np.float32([2, 1.5]),
    "code": np.uint8(3),
}


def graph(inputs, body, **weights):
    used = {name: c for name, c in CONSTANTS.items() if re.search(rf"\b{name}[,)]", body)}
    return model(f"({inputs}) => (y) {{ {body} }}", **used, **weights)


ATTENTION = "t = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, t)  p = Softmax(s)  y = MatMul(p, x)"
# `x` has this shape after an axis of 3, and `image` is the same with its last axis as channels.
FAR_APART = [
    ([40], "y = Relu(x)", {}),
    ([20, 20], "y = Transpose<perm = [0, 2, 1]>(x)", {}),
    ([40], "y = MatMul(x, w)", {"w": (40, 40)}),
    ([40], "y = MatMul(w, x)", {"w": (5, 3)}),
    ([40], "y = Softmax(x)", {}),
    ([40], "y = LayerNormalization(x, w)", {"w": (40,)}),
    ([40], "y = ReduceSum(x, first)", {}),
    ([40], "y = ReduceSum(x, second)", {}),
    ([40], "y = ArgMax(x)", {}),
    ([40], "y, i = TopK(x, second)", {}),
    ([40], "y = Gather(x, picks)", {}),
    ([40], "y = CumSum(x, zero)", {}),
    ([40], 'y = Resize<mode = "linear">(x, , scales)', {}),
    ([1, 8], "y = RNN<hidden_size = 8>(x, w, w)", {"w": (1, 8, 8)}),
    ([20, 8], ATTENTION, {}),
    ([4, 4, 20], "y = Conv<pads = [1, 1, 1, 1]>(image, w)", {"w": (20, 20, 2, 2)}),
    ([28, 28, 64], "y = Conv<pads = [1, 1, 1, 1]>(image, w)", {"w": (64, 64, 3, 3)}),
    ([4, 4, 20], "y = MaxPool<kernel_shape = [2, 2]>(image)", {}),
    ([4, 4, 20], "y = GridSample(image, w)", {"w": (3, 2, 2, 2)}),
]


@pytest.mark.full
@pytest.mark.parametrize(("shape", "body", "shapes"), FAR_APART, ids=[c[1] for c in FAR_APART])
def test_rows_that_lie_more_than_2_to_the_31_elements_apart(tmp_path, shape, body, shapes):
    count = np.prod(shape)
    rows = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=(3, 2**31 + 64))
    (tmp_path / "sparse").unlink()
    rows[:, :count] = near = whole(RNG, 3, count)
    image = "image = Transpose<perm = [0, 3, 1, 2]>(x)" * ("image" in body)
    proto = graph(
        "float[3, L] rows",
        f"heads = Slice(rows, first, count, second)  x = Reshape(heads, shape)  {image}  {body}",
        count=[count],
        shape=[3, *shape],
        **{name: whole(RNG, *lengths) / 4 for name, lengths in shapes.items()},
    )
    with tenure.InferenceSession(proto) as session:
        assert_close(session.run(None, {"rows": rows}), evaluate(proto, {"rows": near}), 1e-4)
        assert {step.provider for step in session.plan} == {CPU}


EMPTIED = [
    ("float[B, M, K] x, float[K, N] w", "y = MatMul(x, w)"),
    ("uint8[M, K] x, uint8[K, N] w", "y = MatMulInteger(x, w, code, code)"),
    ("uint8[B, C, H] x, uint8[F, C, 2] w", "y = ConvInteger<pads = [1, 1]>(x, w, code)"),
    ("float[B, C, H, W] x, float[F, C, 2, 3] w", "y = Conv<pads = [2, 2, 2, 2]>(x, w)"),
    ("float[B, C, H, W] x", "y = MaxPool<kernel_shape = [2, 2], pads = [1, 1, 1, 1]>(x)"),
    (
        "float[B, S, D] q, float[B, D, T] k, float[B, T, E] v, float[S, T] mask",
        "s = MatMul(q, k)  t = Add(s, mask)  p = Softmax(t)  y = MatMul(p, v)",
    ),
    ("float[B, C, H] x", "y = Softmax<axis = 1>(x)"),
    ("float[B, C, H] x, float[C] w", "y = InstanceNormalization(x, w, w)"),
    ("float[B, C, H] x", "y = ReduceMean(x, second)"),
    ("float[B, C, H] x", "y = ArgMax<axis = 1>(x)"),
    ("float[B, C, H] x", "y, i = TopK<axis = 1>(x, second)"),
    ("float[B, N, 4] x, float[B, C, N] s", "y = NonMaxSuppression(x, s, second, half)"),
    ("float[B, C] x, int64[B, N] i", "y = GatherElements<axis = 1>(x, i)"),
    ("float[B, C] x, int64[B, N] i, float[B, N] u", "y = ScatterElements<axis = 1>(x, i, u)"),
    ("float[B, C, H] x", "y = CumSum<exclusive = 1, reverse = 1>(x, one)"),
    ("float[B, C] x", 'y = Pad<mode = "edge">(x, pads)'),
    ("float[B, C] x", 'y = Resize<mode = "cubic">(x, , scales)'),
    ("float[B, C, H, W] x, float[B, P, 2, 2] at", "y = GridSample(x, at)"),
    ("float[B, C] x", "y, scale, origin = DynamicQuantizeLinear(x)"),
    ("float[S, B, D] x, float[1, H, D] w, float[1, H, H] r", "all, y = RNN(x, w, r)"),
]


@pytest.mark.full
@pytest.mark.parametrize(("inputs", "body"), EMPTIED, ids=[body for _, body in EMPTIED])
def test_any_axes_may_be_empty(inputs, body):
    proto, names = graph(inputs, body), sorted({*re.findall("[A-Z]", inputs)})
    with checked_session(proto) as session:
        for lengths in itertools.product((3, 0), repeat=len(names)):
            sizes, feeds = dict(zip(names, lengths, strict=True)), {}
            for dtype, axes, name in re.findall(r"(\w+)\[(.*?)\] (\w+)", inputs):
                shape = [int(sizes.get(axis, axis)) for axis in axes.split(", ")]
                feeds[name] = RNG.integers(0, 3, shape).astype(dtype.replace("float", "f4"))
            try:
                expected = evaluate(proto, feeds)
            except (ValueError, tenure.errors.Error):
                with pytest.raises((tenure.errors.Fail, tenure.errors.InvalidArgument)):
                    session.run(None, feeds)
            else:
                assert_close(session.run(None, feeds), expected, 1e-4)


@pytest.mark.parametrize("far", [2**32 + 1, 2**63 - 1])
def test_a_window_that_reaches_far_is_right_or_refused(far):
    pool = f"y = AveragePool<kernel_shape = [2], dilations = [{far}], pads = [{far}, 0]>(x)"
    x = whole(RNG, 1, 4, 3)
    with checked_session(graph("float[1, 4, L] x", pool)) as session:
        if far < 2**62:
            assert_close(session.run(None, {"x": x}), [x])
        else:
            with pytest.raises(tenure.errors.ResourceExhausted):
                session.run(None, {"x": x})
