"""Tenure's interface beside the real onnxruntime's."""

import inspect
import json
from pathlib import Path

import numpy as np
import pytest

import tenure
from tests.support import model

pytestmark = pytest.mark.full

# What docs/onnxruntime.md lists as absent: plug-in devices, sparse values, adapters and tuning.
ABSENT = {
    "InferenceSession": {
        "create_ortvalue_from_shape_and_type",
        "get_input_epdevices",
        "get_input_memory_infos",
        "get_output_memory_infos",
        "get_provider_graph_assignment_info",
        "get_tuning_results",
        "release_captured_graph",
        "run_with_ortvaluevector",
        "set_ep_dynamic_options",
        "set_tuning_results",
    },
    "SessionOptions": {
        "add_provider_for_devices",
        "clear_ep_context_data_read_func",
        "set_ep_context_data_read_func",
        "set_load_cancellation_flag",
        "set_provider_selection_policy",
        "set_provider_selection_policy_delegate",
    },
    "RunOptions": {"add_active_adapter"},
    "OrtValue": {"as_sparse_tensor", "ort_value_from_sparse_tensor"},
    "IOBinding": {"get_outputs_as_ortvaluevector"},
}
MODEL = model(
    """(float[N, 2] x, optional(int64[?]) o, float[2] w) => (float[N, 2] y, seq(float[N, 2]) s, h) {
        [scale] y = Mul(x, w)  s = SequenceConstruct(x, y)  h = OptionalHasElement(o)
    }""",
    w=np.float32([1, 2]),
).SerializeToString()


def public(subject):
    return {name for name in dir(subject) if not name.startswith("_")}


@pytest.mark.parametrize("name", ABSENT)
def test_members_and_their_parameters(onnxruntime, name):
    ours, theirs = getattr(tenure, name), getattr(onnxruntime, name)
    assert public(theirs) - public(ours) == ABSENT[name]
    for member in public(theirs) - ABSENT[name]:
        if inspect.isfunction(inspect.unwrap(inspect.getattr_static(theirs, member))):
            mine, wanted = (
                inspect.signature(getattr(c, member)).parameters for c in (ours, theirs)
            )
            wanted = [parameter for parameter in wanted if parameter != "memory_info"]
            assert [*mine][: len(wanted)] == wanted, member


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions"])
def test_defaults(onnxruntime, name):
    ours, theirs = getattr(tenure, name)(), getattr(onnxruntime, name)()
    for member in public(theirs):
        if not callable(default := getattr(theirs, member)):
            assert getattr(ours, member) == getattr(default, "value", default), member


def test_enumerations_errors_and_version(onnxruntime):
    for name in ("GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"):
        members = {key: int(value) for key, value in getattr(onnxruntime, name).__members__.items()}
        assert getattr(tenure, name).__members__ == members
    natives = vars(onnxruntime.capi.onnxruntime_pybind11_state).items()
    names = {
        name for name, kind in natives if isinstance(kind, type) and issubclass(kind, Exception)
    }
    assert names <= set(tenure.errors.__all__)
    assert tenure.get_version_string().split(".")[:2] == onnxruntime.__version__.split(".")[:2]


def test_one_program_sees_the_same_on_both(onnxruntime, tmp_path):
    def observe(ort):
        options = ort.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / ort.__name__)
        options.add_free_dimension_override_by_name("N", 1)
        session = ort.InferenceSession(MODEL, options)
        ports = *session.get_inputs(), *session.get_outputs()
        yield [str(port) for port in (*ports, *session.get_overridable_initializers())]
        metadata = session.get_modelmeta()
        yield {name: getattr(metadata, name) for name in public(metadata)}
        yield session.get_providers(), session.get_provider_options(), ort.get_device()
        x = ort.OrtValue.ortvalue_from_numpy(np.float32([[3, 4]]))
        yield repr(session.run(None, {"x": x, "o": None}))
        for value in session.run_with_ort_values(["y", "s"], {"x": x}):
            yield value.data_type(), value.element_type(), value.is_tensor_sequence()
        binding, y = session.io_binding(), ort.OrtValue.ortvalue_from_shape_and_type([1, 2], 1)
        binding.bind_input("x", "cpu", 0, np.float32, x.shape(), x.data_ptr())
        binding.bind_ortvalue_output("y", y)
        session.run_with_iobinding(binding)
        yield y.numpy().tolist(), y.device_name(), repr(binding.copy_outputs_to_cpu())
        events = {e["name"]: e for e in json.loads(Path(session.end_profiling()).read_text())}
        for name in ("session_initialization", "model_run", "scale_kernel_time"):
            event = events[name]
            yield sorted(event), event["cat"], event["ph"], event["args"].get("op_name")

    assert [*observe(tenure)] == [*observe(onnxruntime)]
