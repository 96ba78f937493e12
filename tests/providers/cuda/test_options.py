"""Asking for CUDA where it cannot be had. These need no PyTorch."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tenure
from tenure.providers.cuda import options
from tests.support import CPU, CUDA, model, run_script

NEGATE = model("(float[N] x) => (y) { y = Neg(x) }")


@pytest.fixture
def machine(monkeypatch):
    def have(*, pytorch=True, driver=True, built=True, gpus=0):
        def load_driver(_):
            if not driver:
                raise OSError

        torch = SimpleNamespace(
            __version__="2.13.0+cpu",
            backends=SimpleNamespace(cuda=SimpleNamespace(is_built=lambda: built)),
            cuda=SimpleNamespace(device_count=lambda: gpus),
        )
        monkeypatch.setattr(options, "find_spec", lambda _: pytorch or None)
        monkeypatch.setattr(options, "ctypes", SimpleNamespace(CDLL=load_driver))
        monkeypatch.setitem(sys.modules, "torch", torch)

    return have


@pytest.mark.parametrize(
    ("lacks", "reason"),
    [
        ({"pytorch": False}, r"it needs PyTorch: pip install 'tenure\[cuda\]'"),
        ({"driver": False}, "no NVIDIA driver"),
        ({"built": False}, "was built without CUDA"),
        ({}, "device_id is 0, but 0 GPUs are visible"),
    ],
)
def test_it_warns_says_why_and_runs_on_the_cpu(machine, lacks, reason):
    machine(**lacks)
    with pytest.warns(UserWarning, match=reason):
        session = tenure.InferenceSession(NEGATE, providers=[CUDA])
    assert session.get_providers() == [CPU]
    assert session.run(None, {"x": [1]})[0].tolist() == [-1]
    assert (tenure.get_device(), tenure.get_available_providers()[0]) == ("CPU", CPU)
    assert CUDA in tenure.get_all_providers()
    assert [device.type for device in tenure.Context().devices] == ["CPU"]
    with pytest.raises(RuntimeError, match=reason):
        tenure.OrtValue.ortvalue_from_numpy(np.ones(1), "cuda")


def test_every_visible_gpu_is_listed_and_no_other_is_taken(machine):
    machine(gpus=2)
    assert [device.name[-5:] for device in tenure.Context().devices] == ["CPU:0", "GPU:0", "GPU:1"]
    with pytest.warns(UserWarning, match="device_id is 2, but 2 GPUs are visible"):
        tenure.InferenceSession(NEGATE, providers=[(CUDA, {"device_id": 2})])


@pytest.mark.parametrize(
    "given",
    [
        {"device_id": -1},
        {"gpu_mem_limit": "2GB"},
        {"use_tf32": "yes"},
        {"torch_device": "mps"},
        {"user_compute_stream": 1},
    ],
    ids=str,
)
def test_a_wrong_option_is_named(given):
    with pytest.raises(ValueError, match=next(iter(given))):
        tenure.InferenceSession(NEGATE, providers=[(CUDA, given)], enable_fallback=False)


def test_a_session_on_the_cpu_does_not_import_pytorch():
    script = """
        import sys, tenure
        from tests.providers.cuda.test_options import NEGATE
        with tenure.Context() as context:
            tenure.InferenceSession(NEGATE, context=context).run(None, {"x": context.tensor([1.0])})
        print("torch" in sys.modules)
    """
    assert run_script(script).strip() == "False"
