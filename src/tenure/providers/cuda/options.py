"""The provider's options, and whether this process has the GPU that they name."""

import ctypes
from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple, Self

from tenure.runtime.device_memory import DeviceKind

GPU = DeviceKind("GPU", "cuda", dlpack=2)
DEFAULTS = {"device_id": "0", "use_tf32": "0", "torch_device": "cuda"}

# onnxruntime tunes its own allocator and kernels with these. No result depends on them.
_IGNORED = frozenset(
    """arena_extend_strategy cudnn_conv1d_pad_to_nc1d cudnn_conv_algo_search
    cudnn_conv_use_max_workspace do_copy_in_default_stream enable_cuda_graph
    enable_skip_layer_norm_strict_mode fuse_conv_bias prefer_nhwc sdpa_kernel tunable_op_enable
    tunable_op_max_tuning_duration_ms tunable_op_tuning_enable
    use_ep_level_unified_stream""".split()  # noqa: SIM905
)
_SWITCH = {"0": False, "false": False, "1": True, "true": True}
_MOST_GPUS = 256


class Options(NamedTuple):
    device_id: int
    memory_limit: int | None
    use_tf32: bool
    torch_device: str  # "cuda", or "cpu" to run the same code without a GPU

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> Self:
        """Raises `ValueError`, on which a session falls back to the CPU, as in onnxruntime."""
        if unknown := sorted(given.keys() - {*DEFAULTS, "gpu_mem_limit"} - _IGNORED):
            raise ValueError(f"the CUDA provider has no option {unknown[0]!r}")
        options = DEFAULTS | dict(given)
        index, limit = options["device_id"], options.get("gpu_mem_limit")
        use_tf32, torch_device = options["use_tf32"].lower(), options["torch_device"]
        if not index.isdecimal() or int(index) >= _MOST_GPUS:
            raise ValueError(f"device_id is {index!r}, but must be from 0 to {_MOST_GPUS - 1}")
        if limit is not None and not limit.isdecimal():
            raise ValueError(f"gpu_mem_limit is {limit!r}, but must be a whole number of bytes")
        if use_tf32 not in _SWITCH:
            raise ValueError(f"use_tf32 is {options['use_tf32']!r}, but must be 0 or 1")
        if torch_device not in ("cuda", "cpu"):
            raise ValueError(f"torch_device is {torch_device!r}, but must be 'cuda' or 'cpu'")
        nbytes = None if limit is None else int(limit)
        return cls(int(index), nbytes, _SWITCH[use_tf32], torch_device)


def count_gpus(options: Options) -> tuple[int, str | None]:
    """How many there are, and why the one that the options name cannot be used, if it cannot.

    This does not start CUDA, so a child that is forked afterwards can still use it.
    """
    if find_spec("torch") is None:
        return 0, "it needs PyTorch: pip install 'tenure[cuda]'"
    if options.torch_device == "cpu":
        return options.device_id + 1, None
    try:
        ctypes.CDLL("libcuda.so.1")  # which spares most machines the seconds of PyTorch's import
    except OSError:
        return 0, "this machine has no NVIDIA driver"
    import torch

    if not torch.backends.cuda.is_built():
        return 0, f"PyTorch {torch.__version__} was built without CUDA"
    count = torch.cuda.device_count()
    missing = f"device_id is {options.device_id}, but {count} GPUs are visible"
    return count, None if options.device_id < count else missing
