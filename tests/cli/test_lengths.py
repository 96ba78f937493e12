"""The lengths of generated inputs satisfy the model, or the error names the flags to give."""

import json

import pytest

import tenure

DOWN = "<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>"
PYRAMID = f"""(float[batch, 1, height, width] x) => (y) <float[4] twice = {{1, 1, 2, 2}}> {{
    a = MaxPool{DOWN}(x)  b = MaxPool{DOWN}(a)  c = MaxPool{DOWN}(b)
    up = Resize(c, , twice)  joined = Concat<axis = 1>(up, b)
    again = Resize(joined, , twice)  y = Concat<axis = 1>(again, a)
}}"""
DECODER = """(float[batch, new, 4] x, float[batch, past, 4] cache,
        float[batch, total, 1] mask) => (y) {
    keys = Concat<axis = 1>(cache, x)  y = Concat<axis = 2>(keys, mask)
}"""
PATCHES = """(float[batch, 1, height, width] x, float[196, 2] w) => (y) {
    patches = AveragePool<kernel_shape = [16, 16], strides = [16, 16]>(x)
    flat = Flatten(patches)  y = MatMul(flat, w)
}"""


@pytest.mark.parametrize(
    ("graph", "fixed", "expected"),
    [
        (PYRAMID, {}, {"batch": 1, "height": 8, "width": 8}),
        (PYRAMID, {"height": 64}, {"batch": 1, "height": 64, "width": 8}),
        (DECODER, {}, {"batch": 1, "new": 1, "past": 1, "total": 2}),
        (DECODER, {"past": 30000}, {"batch": 1, "new": 1, "past": 30000, "total": 30001}),
        (PATCHES, {}, {"batch": 1, "height": 224, "width": 224}),
        ("(float[n, m] x) => (y) { y = Neg(x) }", {}, {"n": 1, "m": 1}),
    ],
    ids=range(6),
)
def test_small_round_lengths_are_chosen(cli, save, graph, fixed, expected):
    with tenure.InferenceSession(path := save(graph)) as session:
        shapes = {port.name: port.shape for port in session.get_inputs()}
        assert tenure.choose_lengths(session, shapes, fixed) == expected
    assert cli("run", path, *(f"--dim={axis}={n}" for axis, n in fixed.items())).status == 0


def test_an_axis_that_is_named_as_a_sum_has_that_length(save):
    with tenure.InferenceSession(save("(float[n, m] x) => (y) { y = Neg(x) }")) as session:
        lengths = tenure.choose_lengths(session, {"x": ["past", "past + 1"]}, {"past": 7})
    assert lengths == {"past": 7, "past + 1": 8}


def test_a_benchmark_says_what_it_chose(cli, save):
    outcome = cli("bench", save(PYRAMID), "--runs", "1", "--json")
    assert json.loads(outcome.out)["inputs"] == {"x": [1, 1, 8, 8]}
    assert "chose height=8, width=8" in outcome.err


def test_a_length_that_cannot_work_is_named(cli, save):
    error = cli("run", save(PYRAMID), "--dim", "height=100").error
    assert "cannot take height=100" in error
    assert "--dim AXIS=N" in error


def test_where_no_guard_tells_the_flags_are_named(cli, save):
    model = save("(float[rows] x, int64[1] i) => (y) { y = Gather(x, i) }")
    assert "--dim rows=1. Change" in cli("bench", model).error
    assert cli("run", model, "--dim", "rows=2").status == 0
