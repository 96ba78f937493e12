"""Tensors that stay on the GPU: eager ones, `OrtValue`, `IOBinding` and DLPack."""

import ml_dtypes
import numpy as np
import pytest

import tenure
from tenure import OrtValue, errors
from tenure.providers.cuda import CudaProvider
from tests.support import CPU, CUDA, function, model

pytestmark = pytest.mark.usefixtures("torch_device")

GPU = "/job:localhost/replica:0/task:0/device:GPU:0"
X = np.float32([1, 2, 3])
DOUBLE = model("(float[N] x) => (y, same) { y = Add(x, x)  same = Unsqueeze(x, zero) }", zero=[0])


@pytest.fixture
def crossings(monkeypatch, torch_device):
    """Notes each copy between the host and the GPU. PyTorch's own tensors count as on the GPU."""
    from tenure.providers.cuda import gpu

    if torch_device == "cpu":
        monkeypatch.setattr(
            CudaProvider, "device_kind", CudaProvider.device_kind._replace(dlpack=1)
        )
    OrtValue.ortvalue_from_numpy(X, "cuda")  # so that the self-test is over
    noted, as_torch = [], gpu._as_torch

    def noting(tensor):
        if isinstance(tensor, np.ndarray):
            noted.append(tensor.shape)
        return as_torch(tensor)

    monkeypatch.setattr(gpu, "_as_torch", noting)
    return noted


@pytest.fixture
def session():
    with tenure.InferenceSession(DOUBLE, providers=[CUDA]) as session:
        yield session


def test_a_context_lists_its_gpus_after_its_cpus():
    with tenure.Context(2, [(CUDA, {"gpu_mem_limit": 1000})]) as context:
        assert len(context.group()) == 2
    assert [device.type for device in context.devices][:3] == ["CPU", "CPU", "GPU"]
    assert (context.devices[2].name, context.devices[2].memory_limit) == (GPU, 1000)
    assert (tenure.get_device(), tenure.get_available_providers()[0]) == ("GPU", CUDA)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int64, np.bool_, np.uint64])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_round_trip_keeps_every_byte(dtype, shape):
    array = np.random.default_rng(0).uniform(0, 3, shape).astype(dtype)
    with tenure.Context() as context:
        there = context.tensor(array).to("GPU:0")
        assert (there.device, there.dtype, there.shape) == (GPU, array.dtype, shape)
        assert (there.backing_device == GPU) == (dtype != np.uint64)
        assert there.to("CPU:0").numpy().tobytes() == array.tobytes()
    assert there.numpy().tobytes() == np.asarray(there).tobytes() == array.tobytes()


def test_eager_calls_stay_on_the_gpu(crossings):
    with tenure.Context() as context:
        context.functions.add(function("f (a) => (b) { b = Mul(a, a) }"))
        x = context.tensor(X, "GPU:0")
        (y,) = context.call("local::f", context.ops.Relu(x + x))
        assert (y.device, y.backing_device, crossings) == (GPU, GPU, [(3,)])
        assert y.numpy().tolist() == [4, 16, 36]


def test_an_eager_call_that_the_gpu_leaves_still_ends_there():
    with tenure.Context() as context:
        y = context.ops.Sign(context.tensor(-X, "GPU:0"))
        assert (y.backing_device, y.numpy().tolist()) == (GPU, [-1, -1, -1])
        assert "-1." in repr(y)


def test_the_copy_policy_holds_between_cpu_and_gpu():
    with tenure.Context(2) as context:
        here, there = context.tensor(X), context.tensor(X, "GPU:0")
        assert [(there + here).device, (here + there).device] == [GPU, here.device]
        assert context.group().all_reduce([here, there])[1].numpy().tolist() == [2, 4, 6]
        with context.copy_policy("explicit"), pytest.raises(errors.InvalidArgument, match="GPU:0"):
            here + there


def test_a_session_takes_a_gpu_as_its_device_but_is_not_split_over_one():
    with tenure.Context() as context:
        session = tenure.InferenceSession(DOUBLE, context=context, devices=["GPU:0"])
        assert session.get_providers() == [CUDA, CPU]
        assert session.run(["y"], {"x": context.tensor(X, "GPU:0")})[0].tolist() == [2, 4, 6]
        assert tenure.InferenceSession(DOUBLE, context=context).get_providers() == [CPU]
        with pytest.raises(errors.InvalidArgument, match=r"over CPU devices, not .*GPU:0"):
            tenure.InferenceSession(DOUBLE, context=context, devices=["CPU:0", "GPU:0"])
        with pytest.raises(errors.InvalidArgument, match=r"are CPU devices, not .*GPU:0"):
            context.group(["CPU:0", "GPU:0"])


def test_a_tensor_moves_between_two_gpus(torch_device):
    if len(CudaProvider.devices({"torch_device": torch_device, "device_id": "1"})) < 2:
        pytest.skip("it needs two GPUs")
    with tenure.Context(providers=[(CUDA, {"device_id": 1})]) as context:
        x = context.tensor(X, "GPU:0")
        y = -x.to("GPU:1")
        assert (y.backing_device[-5:], (x + y).numpy().tolist()) == ("GPU:1", [0, 0, 0])


def test_an_ort_value_on_the_gpu():
    value = OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    assert (value.device_name(), value.shape(), value.tensor_size_in_bytes()) == ("cuda", [3], 12)
    value.update_inplace(OrtValue.ortvalue_from_shape_and_type([1, 3], np.float32, "cuda"))
    assert (value.numpy().tolist(), X.tolist()) == ([0, 0, 0], [1, 2, 3])
    with pytest.raises(RuntimeError, match=r"tensor\(string\) cannot be kept on 'cuda'"):
        OrtValue.ortvalue_from_numpy(np.array(["a"]), "cuda")


def test_a_value_made_in_inference_mode_can_be_updated_outside_it():
    import torch

    with torch.inference_mode():
        value = OrtValue.ortvalue_from_numpy(X, "cuda")
    value.update_inplace(2 * X)
    assert value.numpy().tolist() == [2, 4, 6]


def test_a_bound_output_feeds_the_next_run_without_passing_the_host(crossings, session):
    value, binding = OrtValue.ortvalue_from_numpy(X, "cuda"), session.io_binding()
    for _ in range(3):
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y", "cuda")
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
    assert (value.device_name(), crossings) == ("cuda", [(3,)])
    assert binding.copy_outputs_to_cpu()[0].tolist() == [8, 16, 24]


def test_an_output_on_the_gpu_shares_nothing_with_a_feed(session):
    value, binding = OrtValue.ortvalue_from_numpy(X, "cuda"), session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("same", "cuda")
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    value.update_inplace(0 * X)
    same, y = binding.get_outputs()
    assert (same.numpy().tolist(), y.device_name()) == ([[1, 2, 3]], "cpu")


def test_pytorchs_tensors_go_in_and_out_by_dlpack(crossings, session, torch_device):
    import torch

    x, y = torch.ones(3, device=torch_device), torch.zeros(3, device=torch_device)
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value := OrtValue.from_dlpack(x))
    binding.bind_ortvalue_output("y", OrtValue.from_dlpack(y))
    x += 1
    session.run_with_iobinding(binding)
    assert (y.tolist(), crossings) == ([4, 4, 4], [])
    assert torch.from_dlpack(value).data_ptr() == value.data_ptr() == x.data_ptr()
    with tenure.Context() as context:
        assert torch.from_dlpack(-context.tensor(y, "GPU:0")).tolist() == [-4, -4, -4]
    assert not crossings
    assert session.run(["y"], {"x": x})[0].tolist() == [4, 4, 4]
    assert crossings == [(3,)]
    with pytest.raises(errors.InvalidArgument, match=r"'x' is a tensor\(double\)"):
        session.run(None, {"x": x.double()})
    with pytest.raises(errors.InvalidArgument, match=r"'x' has shape \(1, 3\)"):
        session.run(None, {"x": x[None]})


def test_addresses_on_the_gpu_are_bound(crossings, session, torch_device):
    import torch

    x, binding = torch.arange(5.0, device=torch_device)[2:], session.io_binding()
    y = OrtValue.ortvalue_from_shape_and_type([4], np.float32, "cuda")
    binding.bind_input("x", "cuda", 0, np.float32, [3], x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, [3], y.data_ptr())
    session.run_with_iobinding(binding)
    assert crossings == [(4,)]
    assert y.numpy().tolist() == [4, 6, 8, 0]
    for device, shape, address, message in [
        ("cpu", [3], y.data_ptr(), "is on GPU:0, not on the CPU"),
        ("cuda", [3], OrtValue.ortvalue_from_numpy(X).data_ptr(), "on the CPU, not on GPU:0"),
        ("cuda", [5], y.data_ptr(), "takes 20 bytes"),
        ("cuda", [1], x.data_ptr() + 1, "not aligned"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            binding.bind_input("x", device, 0, np.float32, shape, address)


@pytest.mark.parametrize("split", [None, "data"])
def test_a_session_on_the_cpu_takes_and_gives_values_on_the_gpu(split):
    with tenure.Context(2) as context:
        session = tenure.InferenceSession(DOUBLE, context=context, split=split)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(X, "cuda"))
        binding.bind_output("y", "cuda")
        session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert (y.device_name(), y.numpy().tolist()) == ("cuda", [2, 4, 6])
