"""Nodes that onnxruntime runs, although the standard forbids them or leaves them open."""

import numpy as np
import pytest
from onnx import AttributeProto, helper, numpy_helper

import tenure
from tests.ops.single import f16, f32, i8, i64, node, ramp, u8, zeros
from tests.support import assert_close, check, checked_session, model, normal

NO_AXES = i64([])
BATCH = f32([[1], [5]]), f32([2]), f32([1]), f32([0]), f32([1])
TRAINED = {"epsilon": 0.0, "momentum": 0.5}

# A node, and its outputs.
EXAMPLES = [
    (node("Squeeze-13", ramp(3, 1, 5, 1), NO_AXES), ramp(3, 5)),
    (node("Squeeze-13", ramp(3, 1, 5, 1), [1, -3]), ramp(3, 5, 1)),
    (node("Concat-13", zeros(0, 0, 0), ramp(1, 2, 3), axis=0), ramp(1, 2, 3)),
    (node("Concat-13", ramp(2, 3), zeros(5, 0), ramp(2, 3), axis=-1), np.tile(ramp(2, 3), 2)),
    (node("Concat-13", zeros(0, 3), zeros(0, 5), axis=0), zeros(0, 3)),
    (node("Reshape-14", zeros(0, 5, 24), [0, 5, -1, 4], allowzero=1), zeros(0, 5, 6, 4)),
    (node("Reshape-14", zeros(0, 5, 24), [-1, 0], allowzero=1), zeros(120, 0)),
    (node("Reshape-14", zeros(0, 0, 4), [0, -1], allowzero=1), zeros(0, 4)),
    (node("PRelu-16", f32([-1, 2]), f32([[3], [4]])), f32([[-3, 2], [-4, 2]])),
    (
        node("BatchNormalization-9", *BATCH, outputs=5, **TRAINED),
        *(f32([[-1], [3]]), f32([1.5]), f32([2.5]), f32([3]), f32([0.5])),
    ),
    (node("Pad-13", ramp(3), [1, 2], mode="wrap"), f32([2, 0, 1, 2, 0, 1])),
    (node("Pad-10", ramp(3), pads=[1, 0], mode="wrap"), f32([2, 0, 1, 2])),
    (node("Pad-13", ramp(1), [[1, 0]], f32([[7]])), f32([7, 0])),
    (node("ScatterND-16", ramp(2), [[0], [0]], f32([5, 3]), reduction="max"), f32([5, 1])),
    (node("ScatterElements-16", ramp(2), [1], f32([-5]), reduction="min"), f32([0, -5])),
    (
        node("Resize-10", ramp(1, 1, 1, 2), f32([1, 1, 1, 2]), mode="cubic"),
        f32([[[[0, 0.5, 1, 1.09375]]]]),
    ),
    (node("Resize-13", ramp(4), None, f32([0.6]), nearest_mode=""), f32([1, 2])),
    (node("Slice-13", ramp(5), [2], [2**63 - 1], [0], [-1]), f32([2, 1, 0])),
    (node("Slice-13", ramp(5), [-1], [2**31 - 1], [0], [-2]), f32([4, 2, 0])),
    (node("ReduceSum-13", f32(2), [0]), f32(2)),
    (node("ReduceSumSquare-18", f32(3), [-1], keepdims=0), f32(9)),
    (node("LayerNormalization-17", f32([1, 5]), f32([1, 1]), stash_type=0), f32([-1, 1])),
    (
        node("Shrink-9", i8([79, -79, 2, -2, 1, -128]), bias=1.5, lambd=1.5),
        i8([77, -77, 0, 0, 0, -126]),
    ),
    (node("Shrink-9", i8([1, -1, 0]), bias=2.5, lambd=0.5), i8([-1, 1, 0])),
    (node("Shrink-9", i8([100, -100]), lambd=300.0), i8([0, 0])),
    (node("Shrink-9", u8([79, 1, 0]), bias=-3.5, lambd=0.5), u8([82, 4, 0])),
    (node("Shrink-9", f16([0.3]), lambd=0.3), f16([0.3])),
]
# onnxruntime refuses these, or loses digits.
NEIGHBOURS = [
    (node("Concat-13", zeros(0), ramp(2, 3), axis=1), ramp(2, 3)),
    (node("Shrink-9", i64([2**62 + 3]), bias=1.5), i64([2**62 + 1])),
    (node("GridSample-16", ramp(1, 1, 1, 2), zeros(1, 1, 1, 2), mode="linear"), f32([[[[0.5]]]])),
    (node("GridSample-20", ramp(1, 1, 1, 2), zeros(1, 1, 1, 2), mode="bilinear"), f32([[[[0.5]]]])),
]


def with_open_lengths(example, *, weights):
    """Its model and feeds. With `weights`, only the first input is fed, as in most exports."""
    proto, feeds = example.model, example.feeds
    for value in proto.graph.input[:]:
        if weights and value.name != "x0" and example.operator != "Concat":
            proto.graph.input.remove(value)
            weight = numpy_helper.from_array(feeds.pop(value.name), value.name)
            proto.graph.initializer.append(weight)
        for axis in value.type.tensor_type.shape.dim:
            axis.ClearField("dim_value")
    proto.ir_version = 10
    return proto, feeds


def name(row):
    return str(row[0])


@pytest.mark.parametrize("row", EXAMPLES + NEIGHBOURS, ids=name)
def test_example(row):
    example, *expected = row
    for proto, feeds in (example.model, example.feeds), with_open_lengths(example, weights=True):
        with checked_session(proto) as session:
            assert_close(session.run(None, feeds), expected, 1e-5)


@pytest.mark.full
@pytest.mark.parametrize("row", EXAMPLES, ids=name)
def test_onnxruntime_agrees(row):
    import onnxruntime

    proto, feeds = with_open_lengths(row[0], weights=False)
    results = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    assert_close(results, row[1:], 1e-5)


def test_an_empty_attribute_squeezes_every_axis_of_length_one():
    proto = model("(float[3, 1, N, 1] x) => (y) { s = Squeeze(x) y = Neg(s) }", 11)
    axes = helper.make_attribute("axes", [], attr_type=AttributeProto.INTS)
    proto.graph.node[0].attribute.append(axes)
    with checked_session(proto) as session:
        assert_close(session.run(None, {"x": ramp(3, 1, 5, 1)}), [-ramp(3, 5)])


@pytest.mark.parametrize("declared", ["float[A, B]", "float[2, 3]", "float[]", ""])
def test_a_loop_of_no_turns_joins_any_tensor(declared):
    proto = model(
        f"""(int64 turns, float[H, W] x, float[N, 2, 3] rest) => (y) {{
            scanned = Loop(turns, ) <body = turn (int64 i, bool c) => (bool go, {declared} each) {{
                go = Identity(c)  each = Neg(x)
            }}>
            joined = Concat<axis = 0>(scanned, rest)
            y = Abs(joined)
        }}"""
    )
    x, rest = ramp(2, 3), ramp(1, 2, 3)
    with checked_session(proto) as session:
        for turns in (0, 2, 0):
            results = session.run(None, {"turns": i64(turns), "x": x, "rest": rest})
            assert_close(results, [np.stack([x] * (turns + 1))])


def test_a_loop_of_no_turns_has_the_lengths_that_its_body_declares():
    proto = model(
        """(int64 turns, float[H, W] x) => (y) {
            y = Loop(turns, ) <body = turn (int64 i, bool c) => (bool go, float[2, W] each) {
                go = Identity(c)  each = Neg(x)
            }>
        }"""
    )
    with checked_session(proto) as session:
        assert_close(session.run(None, {"turns": i64(0), "x": ramp(2, 3)}), [zeros(0, 2, 0)])


def test_parts_that_add_elements_must_still_fit():
    proto = model("(float[A, B] a, float[C, D] b) => (y) { y = Concat<axis = 0>(a, b) }")
    with checked_session(proto) as session:
        for a in (ramp(1, 2), zeros(1, 0)):
            with pytest.raises(tenure.errors.Error, match="cannot be joined"):
                session.run(None, {"a": a, "b": ramp(2, 3)})


def test_an_empty_batch_is_reshaped_by_the_shape_of_another_input():
    proto = model(
        """(float[A, B, 24] x, float[C, D] like) => (y) {
            front = Shape(like)  shape = Concat<axis = 0>(front, back)
            r = Reshape<allowzero = 1>(x, shape)  y = Neg(r)
        }""",
        back=[-1, 4],
    )
    with checked_session(proto) as session:
        for batch in (0, 2, 0):
            feeds = {"x": ramp(batch, 5, 24), "like": zeros(batch, 5)}
            assert_close(session.run(None, feeds), [-ramp(batch, 5, 6, 4)])


@pytest.mark.parametrize(("outputs", "expected"), [("y, a, b, c, d", [-1, 3]), ("y", [3, 11])])
def test_old_batch_normalization_trains_if_it_names_statistics(outputs, expected):
    x, *parameters = BATCH
    proto = model(
        f"(float[N, 1] x) => (y) {{ {outputs} = BatchNormalization(x, s, t, m, v) }}",
        9,
        **dict(zip("stmv", parameters, strict=True)),
    )
    with checked_session(proto) as session:
        assert_close(session.run(None, {"x": x}), [f32(expected)[:, None]], 1e-5)


def test_an_empty_list_of_lengths_splits_into_ones():
    proto = model("(float[N, 2] x) => (y) { y = SplitToSequence<keepdims = 0>(x, k) }", k=i64([]))
    with checked_session(proto) as session:
        assert_close(session.run(None, {"x": ramp(3, 2)})[0], ramp(3, 2))


def test_a_slope_of_higher_rank_runs_on_a_kernel():
    rng = np.random.default_rng(0)
    proto = model("(float[N] x) => (y) { y = PRelu(x, slope) }", slope=normal(rng, 2, 3, 1))
    check(proto, {"x": normal(rng, 19)})


def test_a_negative_position_is_refused():
    example = node("RotaryEmbedding-23", ramp(1, 1, 1, 2), ramp(2, 1), zeros(2, 1), [[1]])
    with checked_session(example.model) as session:
        assert_close(session.run(None, example.feeds), [ramp(1, 1, 1, 2)])
        with pytest.raises(tenure.errors.InvalidArgument, match="position_ids"):
            session.run(None, example.feeds | {"x3": i64([[-1]])})


@pytest.mark.parametrize("size", [1, 2, 7, 12, 41, 10**9])
def test_local_response_sums_each_window_alone(size):
    x = np.random.default_rng(0).standard_normal((1, 30))
    x[0, 0] = 1e30
    windows = [x[0, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] for c in range(30)]
    expected = x / (1 + np.array([w @ w for w in windows]))
    actual = node("LRN", x, size=size, alpha=float(size), beta=1.0).run()
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
