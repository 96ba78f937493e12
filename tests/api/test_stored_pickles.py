"""Sessions that earlier releases pickled open whole. Nothing else that pickles is a stored format.

Release 0.1.0 (commit 5f1b793) wrote `session_format_1.pickle` as follows, from its own root:

    import pickle, numpy as np, tenure
    from tests.support import function, model, with_functions

    text = "(float[N, K] x) => (y) { h = MatMul(x, w)  s = Gemm(h, v, b)  y = local.F(s) }"
    eye = np.eye(2, dtype=np.float32)
    proto = model(text, w=eye, v=eye[::-1], b=np.zeros(2, np.float32))
    proto = with_functions(proto, function("F (v) => (r) { r = Relu(v) }"))
    options = tenure.SessionOptions(intra_op_num_threads=1, logid="kept", enable_mem_pattern=False)
    options.graph_optimization_level = tenure.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = tenure.ExecutionMode.ORT_PARALLEL
    options.add_session_config_entry("tenure.checked", "1")
    options.add_session_config_entry("note", "mine")
    options.add_free_dimension_override_by_name("K", 2)
    options.add_initializer("b", tenure.OrtValue.ortvalue_from_numpy(np.float32([10, 20])))
    options.add_provider("CPUExecutionProvider", {"tag": "first"})
    context = tenure.Context(3)
    context.functions.add(function("Spare (v) => (r) { r = Abs(v) }"))
    session = tenure.InferenceSession(
        proto, options, memory_limit=1 << 20,
        context=context, devices=["CPU:2", "CPU:1"], split="pipeline",
    )
    session.update_weights({"w": [[2, 0], [0, 3]]})
    session.functions.replace(function("F (v) => (r) { r = Neg(v) }"))
    with open("session_format_1.pickle", "wb") as file:
        pickle.dump(session, file, 4)
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import tenure
from tenure import errors
from tests.support import CPU, function

FEEDS = {"x": np.float32([[1, 2]])}


@pytest.fixture(params=["as stored", "pickled again"])
def session(request):
    with pickle.loads(Path(__file__).with_name("session_format_1.pickle").read_bytes()) as stored:
        yield stored if request.param == "as stored" else pickle.loads(pickle.dumps(stored))


def test_the_weights_and_functions_are_the_updated_ones(session):
    assert [array.tolist() for array in session.run(["h", "y"], FEEDS)] == [[[2, 6]], [[-16, -22]]]
    assert sorted(session.weights) == ["b", "v", "w"]
    assert sorted(session.functions) == ["local::F", "local::Spare"]
    assert session.get_inputs()[0].shape == ["N", 2]
    session.update_weights({"b": [0, 1]})
    session.functions.replace(function("F (v) => (r) { r = Relu(v) }"))
    assert session.run(None, FEEDS)[0].tolist() == [[6, 3]]


def test_the_options_providers_devices_and_memory_limit_are_kept(session):
    expected = tenure.SessionOptions(intra_op_num_threads=1, logid="kept", enable_mem_pattern=False)
    expected.graph_optimization_level = tenure.GraphOptimizationLevel.ORT_ENABLE_BASIC
    expected.execution_mode = tenure.ExecutionMode.ORT_PARALLEL
    expected.add_session_config_entry("tenure.checked", "1")
    expected.add_session_config_entry("note", "mine")
    expected.add_free_dimension_override_by_name("K", 2)
    expected.add_provider(CPU, {"tag": "first"})
    assert repr(session.get_session_options()) == repr(expected)  # enums, not numbers
    assert session.get_provider_options() == {CPU: {"tag": "first"}}
    assert [part.device[-5:] for part in session.plan.partitions] == ["CPU:2", "CPU:1"]
    with pytest.raises(errors.ResourceExhausted, match="limit"):
        session.run(None, {"x": np.ones((1 << 18, 2), np.float32)})
