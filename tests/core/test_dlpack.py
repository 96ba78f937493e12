"""`OrtValue` and eager tensors share memory with other libraries through DLPack."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import tenure
from tenure import OrtValue
from tests.support import model

NARROW = ["bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
NARROW += ["float8_e8m0fnu"]
VERSIONS = [None, (1, 0)]


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("dtype", ["float32", "bool", "uint16", *NARROW])
@pytest.mark.parametrize("shape", [(2, 3), (), (0, 3)])
def test_a_capsule_shares_its_tensor(dtype, shape, version):
    array = np.ones(shape, getattr(ml_dtypes, dtype, dtype))
    capsule = OrtValue.ortvalue_from_numpy(array).__dlpack__(max_version=version)
    shared = OrtValue.from_dlpack(capsule).numpy()
    np.testing.assert_array_equal(shared, array, strict=True)
    assert np.shares_memory(shared, array) or not array.size


@pytest.mark.parametrize("version", VERSIONS)
def test_a_capsules_memory_takes_an_output_and_lives_as_long_as_the_value(version):
    array = np.zeros(2, np.float32)
    value, alive = OrtValue.from_dlpack(array.__dlpack__(max_version=version)), weakref.ref(array)
    del array
    with tenure.InferenceSession(model("(float[2] x) => (y) { y = Neg(x) }")) as session:
        binding = session.io_binding()
        binding.bind_cpu_input("x", np.float32([1, 2]))
        binding.bind_ortvalue_output("y", value)
        session.run_with_iobinding(binding)
    assert alive().tolist() == [-1, -2]
    del value, binding
    gc.collect()
    assert alive() is None


def test_a_read_only_tensor_stays_so():
    capsule = np.frombuffer(bytes(8), np.float32).__dlpack__(max_version=(1, 0))
    assert not OrtValue.from_dlpack(capsule).numpy().flags.writeable


def test_a_producer_from_before_versions():
    class Producer:
        def __dlpack__(self, stream=None):
            return np.arange(6).reshape(2, 3).T.__dlpack__()

    assert OrtValue.from_dlpack(Producer()).numpy().tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_used_capsule_and_other_objects_are_refused():
    OrtValue.from_dlpack(used := np.ones(2).__dlpack__())
    for wrong in (used, [1.0], None):
        with pytest.raises(TypeError, match="DLPack capsule that has not been used"):
            OrtValue.from_dlpack(wrong)


@pytest.mark.full
@pytest.mark.parametrize("dtype", ["float32", "bool", *NARROW])
def test_pytorchs_tensors_go_in_and_out(dtype):
    import torch

    tensor = torch.tensor([[0.5, 1, 4]]).to(getattr(torch, dtype))
    for given in (tensor, torch.utils.dlpack.to_dlpack(tensor)):
        value = OrtValue.from_dlpack(given)
        assert value.numpy().dtype.name == dtype
        assert value.numpy().astype(float).tolist() == tensor.float().tolist()
        back = torch.from_dlpack(value)
        assert (back.dtype, back.data_ptr()) == (tensor.dtype, tensor.data_ptr())
    with tenure.Context() as context:
        back = torch.from_dlpack(context.tensor(tensor))
        assert (back.dtype, back.float().tolist()) == (tensor.dtype, tensor.float().tolist())
