"""The precision of cuBLAS's products, which PyTorch lets us set only for the whole process."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from tenure.core.locks import ProcessLock

_cublas = torch.backends.cuda.matmul

# These switches let cuBLAS keep partial sums in the narrow type, where they round and overflow.
_NARROW_SUMS = {
    torch.float16: ("allow_fp16_reduced_precision_reduction", "allow_fp16_accumulation"),
    torch.bfloat16: ("allow_bf16_reduced_precision_reduction",),
}

_switches = ProcessLock()


@contextmanager
def product_precision(dtype: torch.dtype, use_tf32: bool) -> Iterator[None]:
    """Set the switches for products of `dtype`. One that is already right is left untouched.

    PyTorch reads them as it queues a kernel. The block holds a lock of the whole process, so it
    must do no more than that, and never wait for the device.
    """
    with _switches.held(), ExitStack() as restore:
        if dtype == torch.float32 and (_cublas.fp32_precision == "tf32") != use_tf32:
            _set_tf32(use_tf32, restore)
        for name in _NARROW_SUMS.get(dtype, ()):
            if getattr(_cublas, name):
                restore.callback(setattr, _cublas, name, True)
                setattr(_cublas, name, False)
        yield


def _set_tf32(use_tf32: bool, restore: ExitStack) -> None:
    """Set TF32 through the interface that the application can still read.

    PyTorch has an older and a newer one, and the older one's getters raise while they disagree.
    """
    try:
        level = torch.get_float32_matmul_precision()
    except RuntimeError:  # the application has used the newer one
        level = None
    # Above "highest", the older setter has given each switch a value of its own. Otherwise one that
    # equals its parent is taken to inherit, which its getter does not reveal.
    backends = torch.backends
    for switch, parent in (_cublas, backends.cudnn), (backends.mkldnn.matmul, backends.mkldnn):
        inherits = level in (None, "highest") and switch.fp32_precision == parent.fp32_precision
        setting = "none" if inherits else switch.fp32_precision
        restore.callback(setattr, switch, "fp32_precision", setting)
    if level is None:
        _cublas.fp32_precision = "tf32" if use_tf32 else "ieee"
    else:
        restore.callback(torch.set_float32_matmul_precision, level)
        torch.set_float32_matmul_precision("high" if use_tf32 else "highest")
