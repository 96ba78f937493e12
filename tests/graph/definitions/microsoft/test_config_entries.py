"""Config entries that change what `com.microsoft` operators take, give or compute."""

import pickle

import onnx
import pytest

import tenure
from tenure.api.options import VALUE_LAYOUT
from tests.graph.definitions.microsoft.arithmetic import expected
from tests.graph.definitions.microsoft.cases import codes, fed, grouped, scales
from tests.graph.definitions.microsoft.nodes import node
from tests.graph.definitions.microsoft.test_operators import assert_agree
from tests.support import REFERENCE, model


def with_entry(key, value, runtime=tenure):
    options = runtime.SessionOptions()
    options.add_session_config_entry(key, value)
    return options


def in_bnhs(case):
    """Its feeds and results, with the value caches transposed."""
    result, keys, values = expected(case)
    feeds = case.feeds | {"x4": case.feeds["x4"].swapaxes(2, 3).copy()}
    return feeds, [result, keys, values.swapaxes(2, 3)]


@pytest.mark.parametrize("room", [6, 16])  # 16 is the head size too, so no shape would object
def test_value_caches_can_be_transposed(room, tmp_path):
    case, options = grouped([6, 3], 1, room), with_entry(VALUE_LAYOUT, "BNHS")
    feeds, wanted = in_bnhs(case)
    onnx.save(case.model(), path := tmp_path / "model.onnx")
    with tenure.InferenceSession(path, providers=[REFERENCE]) as plain:
        assert_agree(plain.run(None, case.feeds), expected(case))
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    with tenure.InferenceSession(path, options, [REFERENCE]) as session:
        assert session.get_inputs()[4].shape == [2, 2, 16, room]
        assert_agree(session.run(None, feeds), wanted)
        assert_agree(pickle.loads(pickle.dumps(session)).run(None, feeds), wanted)
    options.optimized_model_filepath = ""
    with tenure.InferenceSession(tmp_path / "saved.onnx", options, [REFERENCE]) as again:
        assert_agree(again.run(None, feeds), wanted)


@pytest.mark.full
def test_transposed_caches_match_onnxruntime(onnxruntime):
    case = grouped([6, 3], 1, 16)
    feeds, wanted = in_bnhs(case)
    for runtime in (tenure, onnxruntime):
        options = with_entry(VALUE_LAYOUT, "BNHS", runtime)
        session = runtime.InferenceSession(case.model().SerializeToString(), options)
        assert_agree(session.run(None, feeds), wanted)


def test_caches_that_cannot_be_transposed_are_refused():
    case = grouped([6], 1, 16)
    with_default = case.model()
    with_default.graph.initializer.append(onnx.numpy_helper.from_array(case.feeds["x4"], "x4"))
    in_function = model(
        """(float[1] x) => (y) { y = local.Attend(x) }
        <domain: "local", opset_import: ["com.microsoft": 1]>
        Attend (x) => (y) { y = com.microsoft.GroupQueryAttention(x) }"""
    )
    for proto, cause in [(with_default, "'x4' has a default"), (in_function, "or a function")]:
        with pytest.raises(tenure.errors.NotImplemented, match=cause):
            tenure.InferenceSession(proto, with_entry(VALUE_LAYOUT, "BNHS"))


def test_low_bit_products_can_be_held_to_float32():
    layout = {"K": 64, "N": 16, "block_size": 32, "accuracy_level": 4}
    case = node("MatMulNBits", fed(4, 64), codes(16, 2, 16), scales(32), **layout)
    with tenure.InferenceSession(case.model(), with_entry("mlas.qnbit.force_fp32", "1")) as session:
        assert_agree(session.run(None, case.feeds), expected(case))
