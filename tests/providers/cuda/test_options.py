"""Asking for CUDA where it cannot be had. These need no PyTorch."""

import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tenure
from tenure.core.system import drivers
from tenure.providers.cuda import options
from tests.support import CPU, CUDA, model, run_script

NEGATE = model("(float[N] x) => (y) { y = Neg(x) }")


@pytest.fixture
def machine(monkeypatch):
    """A machine whose PyTorch cannot be imported, unless `gpus` is given."""

    def have(*, version="2.13.0", driver=True, cuda="13.0", gpus=None):
        def load_driver(_):
            if not driver:
                raise OSError

        torch = SimpleNamespace(
            version=SimpleNamespace(cuda=cuda), cuda=SimpleNamespace(device_count=lambda: gpus)
        )
        monkeypatch.setattr(options, "_torch_version", lambda: version)
        monkeypatch.setattr(drivers, "ctypes", SimpleNamespace(CDLL=load_driver))
        monkeypatch.setitem(sys.modules, "torch", None if gpus is None else torch)

    return have


@pytest.mark.parametrize(
    ("lacks", "reason"),
    [
        ({"version": None}, "it needs PyTorch: pip install 'torch>=2.9,<3'"),
        ({"version": "2.7.1+cu126"}, r"needs torch>=2.9,<3, but PyTorch 2.7.1\+cu126 is installed"),
        ({"version": "3.0.0"}, "but PyTorch 3.0.0 is installed"),
        ({"driver": False}, "no NVIDIA driver"),
        ({"version": "2.13.0+cpu"}, "was built without CUDA"),
        ({}, "cannot be imported"),
        ({"cuda": None, "gpus": 1}, "was built without CUDA"),
        ({"gpus": 0}, "device_id is 0, but 0 GPUs are visible"),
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


@pytest.mark.parametrize("version", ["2.9.0", "2.10.0a0+b558c98.nv25.11", "2.13.0+cu130"])
def test_it_is_listed_with_a_supported_pytorch(machine, version):
    machine(version=version, gpus=1)
    assert tenure.get_available_providers()[0] == CUDA


def test_the_supported_versions_are_those_of_the_extra():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["cuda"] == [options.TORCH_REQUIREMENT]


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
        {"use_cudnn": 2},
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
