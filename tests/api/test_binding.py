"""`OrtValue` and `IOBinding`."""

import gc
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest

import tenure
from tenure import OrtValue, errors
from tenure.core.cancellation import Cancellation
from tests.support import model

PAIR = model("(float[N] x) => (float[N] y, float[N] z) { y = Add(x, x)  z = Neg(x) }")


@pytest.fixture(scope="module")
def session():
    with tenure.InferenceSession(PAIR) as opened:
        yield opened


def value(*numbers):
    return OrtValue.ortvalue_from_numpy(np.float32(numbers))


def outputs(binding):
    return [array.tolist() for array in binding.copy_outputs_to_cpu()]


def test_a_value_shares_its_array():
    array = np.zeros((2, 3), np.int32)
    held = OrtValue.ortvalue_from_numpy(array)
    held.update_inplace(np.arange(6, dtype=np.int32))
    assert array.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (held.shape(), held.data_type(), held.element_type()) == ([2, 3], "tensor(int32)", 6)
    assert (held.data_ptr(), held.tensor_size_in_bytes()) == (array.ctypes.data, 24)
    views = (
        held.numpy(),
        np.asarray(held),
        np.from_dlpack(held),
        OrtValue.from_dlpack(array).numpy(),
    )
    assert all(np.shares_memory(view, array) for view in views)
    assert OrtValue.ortvalue_from_numpy(array.T).numpy().flags.c_contiguous


def test_bits_are_read_as_another_type():
    held = OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint16([0x3FC0]), 16)
    assert (held.numpy().dtype, held.numpy()[0]) == (ml_dtypes.bfloat16, 1.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: value(1).update_inplace(np.float32([1, 2])), "holds 1 of float32, not 2"),
        (lambda: value(1).update_inplace(np.int32([1])), "not 1 of int32"),
        (lambda: OrtValue.ortvalue_from_numpy([1]), "from an array, not list"),
        (lambda: OrtValue.ortvalue_from_numpy(np.ones(1), "cuda"), "cannot be kept on"),
        (lambda: OrtValue.ortvalue_from_shape_and_type([-1], 1), "negative length"),
        (lambda: OrtValue.ortvalue_from_shape_and_type([1], 99), "no element type 99"),
        (lambda: OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(1), 8), "raw bytes"),
        (lambda: OrtValue.ortvalue_from_numpy_with_onnx_type(np.uint8([1]), 22), "raw bytes"),
        (lambda: OrtValue.ortvalue_from_numpy_with_onnx_type(np.ones(1), 1), "differ in size"),
    ],
)
def test_misuse_of_a_value_is_explained(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


def test_a_value_that_cannot_fit_is_refused():
    with pytest.raises(errors.ResourceExhausted):
        OrtValue.ortvalue_from_shape_and_type([2**30, 2**30], np.float32)


def test_values_go_in_and_out_of_a_run(session):
    (y,) = session.run_with_ort_values(["y"], {"x": value(1, 2)})
    assert session.run(["z"], {"x": y})[0].tolist() == [-2, -4]


def test_each_run_reads_the_inputs_afresh_and_allocates_anew(session):
    binding, x = session.io_binding(), np.float32([1, 2])
    binding.bind_cpu_input("x", x)
    binding.bind_output("z")
    binding.bind_output("y")
    assert not any(output.has_value() for output in binding.get_outputs())
    with pytest.raises(RuntimeError, match="no run has computed"):
        binding.copy_outputs_to_cpu()
    session.run_with_iobinding(binding)
    first = binding.get_outputs()[0]
    x[:] = 3
    session.run_with_iobinding(binding)
    assert (first.numpy().tolist(), outputs(binding)) == ([-1, -2], [[-3, -3], [6, 6]])


def test_an_output_may_overwrite_an_input(session):
    binding, state = session.io_binding(), np.float32([1, 2])
    binding.bind_input("x", "cpu", 0, np.float32, [2], state.ctypes.data)
    binding.bind_output("y", "cpu", 0, 1, [2], state.ctypes.data)
    binding.bind_output("z")
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert (state.tolist(), outputs(binding)) == ([4, 8], [[4, 8], [-2, -4]])


def test_a_binding_keeps_its_session_and_the_owner_of_an_address():
    array = np.float32([1, 2])
    binding, owner = tenure.InferenceSession(PAIR).io_binding(), weakref.ref(array)
    binding.bind_input("x", "cpu", 0, 1, [2], OrtValue.ortvalue_from_numpy(array).data_ptr())
    binding.bind_output("y")
    del array
    gc.collect()
    binding.run_on(binding._model, Cancellation())
    assert (owner() is not None, outputs(binding)) == (True, [[2, 4]])
    binding.clear_binding_inputs()
    assert owner() is None


def test_a_buffer_that_does_not_fit_is_never_written(session):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value(1, 2))
    binding.bind_ortvalue_output("z", value(7))
    with pytest.raises(RuntimeError, match=r"'z' is float32 of shape \(2,\), but is bound"):
        session.run_with_iobinding(binding)
    binding.clear_binding_inputs()
    with pytest.raises(RuntimeError, match="missing"):
        session.run_with_iobinding(binding)
    assert outputs(binding) == [[7]]


@pytest.mark.parametrize("output", ["y = Neg(x)", "y = Transpose(x)"])
def test_a_run_writes_into_a_bound_buffer_and_allocates_no_other(output):
    x = np.arange(2**18, dtype=np.float32).reshape(512, 512)
    y = np.zeros(x.size + 1, np.float32)[1:].reshape(x.shape)  # aligned only as far as it must be
    with tenure.InferenceSession(model(f"(float[N, N] x) => (y) {{ {output} }}")) as session:
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(y))
        tracemalloc.start()
        session.run_with_iobinding(binding)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert peak < x.nbytes // 4
        (expected,) = session.run(None, {"x": 1 * x})
    np.testing.assert_array_equal(y, expected)
    assert not np.shares_memory(y, expected)


@pytest.mark.parametrize("shift", [0, 1])
def test_an_output_that_overlaps_an_input_is_right_when_the_run_starts_again(plans_built, shift):
    body = "b (int64 i, bool c, s) => (bool c, t) { t = Concat<axis = 0>(s, s) }"
    text = f"""(float[4] x, int64 n) => (y, z) {{
        y = Add(x, x)  z = Loop<body = {body}>(n, yes, y)
    }}"""
    memory = np.float32([1, 2, 3, 4, 5])
    x, y = memory[:4], memory[shift : shift + 4]
    with tenure.InferenceSession(model(text, yes=True)) as session:
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_cpu_input("n", np.array(2))
        binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(y))
        binding.bind_output("z")
        session.run_with_iobinding(binding)
    assert plans_built() > 1
    assert outputs(binding) == [[2, 4, 6, 8], [2, 4, 6, 8] * 4]


def test_outputs_that_overlap_each_other_do_not_disturb_the_run():
    text = "(float[N] x) => (y, z) { y = Add(x, x)  r = CumSum(y, zero)  z = Sub(r, y) }"
    shared = value(0, 0, 0)
    with tenure.InferenceSession(model(text, zero=0)) as session:
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value(1, 2, 3))
        for name in "yz":
            binding.bind_ortvalue_output(name, shared)
        session.run_with_iobinding(binding)
    assert shared.numpy().tolist() == [0, 2, 6]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: b.bind_cpu_input("w", [1]), RuntimeError, "no input 'w'"),
        (lambda b: b.bind_input("x", "cpu", 0, 1, [1], 0), RuntimeError, "not the address"),
        (lambda b: b.bind_input("x", "cpu", 0, 1, [2], value(1).data_ptr()), RuntimeError, "has 4"),
        (lambda b: b.bind_output("y", "cuda"), RuntimeError, "cannot be kept on"),
        (lambda b: b.bind_output("y", buffer_ptr=value(1).data_ptr()), ValueError, "element_type"),
        (lambda b: tenure.InferenceSession(PAIR).run_with_iobinding(b), ValueError, "another"),
    ],
)
def test_misuse_of_a_binding_is_explained(session, call, error, message):
    with pytest.raises(error, match=message):
        call(session.io_binding())


def test_a_run_needs_a_bound_output(session):
    with pytest.raises(RuntimeError, match="no output is bound"):
        session.run_with_iobinding(session.io_binding())


def test_a_read_only_array_is_never_written(session):
    frozen = OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(4), np.float32))
    for write in (
        lambda: frozen.update_inplace(value(1)),
        lambda: session.io_binding().bind_ortvalue_output("y", frozen),
        lambda: session.io_binding().bind_output("y", "cpu", 0, 1, [1], frozen.data_ptr()),
    ):
        with pytest.raises(RuntimeError, match="read-only"):
            write()
