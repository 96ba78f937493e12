"""ONNX's backend interface. The node cases run through it in test_node_cases.py."""

import numpy as np
import pytest
from onnx import helper

import tenure
from tenure import backend
from tenure.errors import Fail, InvalidArgument
from tests.support import model

SUBTRACT = model("(float[N] a, float[N] b) => (float[N] y) { y = Sub(a, b) }")
A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.mark.parametrize("inputs", [[A, B], (A, B), {"b": B, "a": A}])
def test_inputs_go_by_position_or_by_name(inputs):
    assert backend.run_model(SUBTRACT, inputs)[0].tolist() == [4, 5]


def test_a_model_comes_in_any_form(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(SUBTRACT.SerializeToString())
    session = tenure.InferenceSession(path)
    for form in (path, str(path), path.read_bytes(), session, backend.prepare(session)):
        assert backend.run(form, [A, B])[0].tolist() == [4, 5]


def test_keywords_set_options():
    prepared = backend.prepare(SUBTRACT, intra_op_num_threads=1, rtol=0.1)
    assert prepared.session.get_session_options().intra_op_num_threads == 1
    with pytest.raises(Fail):
        prepared.run([A, B], terminate=True)


def test_a_node_runs_at_the_opset_asked_for():
    clip = helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(clip, [A, np.float32(6)])[0].tolist() == [5, 6]
    old = helper.make_node("Clip", ["x"], ["y"], min=6.0)
    assert backend.run_node(old, A, opset_version=10)[0].tolist() == [6, 7]


def test_a_node_takes_strings_and_sequences():
    join = helper.make_node("StringConcat", ["x", "x"], ["y"])
    assert backend.run_node(join, [np.array(["a"])] * 2)[0].tolist() == ["aa"]
    concat = helper.make_node("ConcatFromSequence", ["x"], ["y"], axis=0)
    assert backend.run_node(concat, [[A, B[:1]]])[0].tolist() == [5, 7, 1]


def test_compatibility_depends_on_the_model_and_the_device():
    assert backend.supports_device("CPU")
    assert backend.is_compatible(SUBTRACT)
    assert not backend.is_compatible(SUBTRACT, "TPU")
    assert not backend.is_compatible(model("(float x) => (float y) { y = local.Unknown(x) }"))


def test_a_wrong_number_of_inputs_is_named():
    with pytest.raises(InvalidArgument, match=r"1 values .* \['a', 'b'\]"):
        backend.run_model(SUBTRACT, A)
