import pytest

import tenure
from tenure.providers.cuda import CudaProvider
from tests.support import CUDA

TORCH_DEVICES = ["cpu", "cuda"] if CUDA in tenure.get_available_providers() else ["cpu"]


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.full) for name in TORCH_DEVICES])
def torch_device(request, monkeypatch):
    """Makes this device of PyTorch's the CUDA provider's default.

    A tensor that the provider makes without naming its device then has no data, and fails the test
    here, as it would on a GPU.
    """
    import torch

    defaults = CudaProvider.default_options | {"torch_device": request.param}
    monkeypatch.setattr(CudaProvider, "default_options", defaults)
    with torch.device("meta"):
        yield request.param
