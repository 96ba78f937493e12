"""The one way that work gets onto a device: queue it, wait for it, and name what went wrong."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from tenure.core.errors import EPFail, FailedPrecondition, ResourceExhausted
from tenure.core.locks import ProcessLock

_first_user: list[int] = []  # the process that started CUDA
_settings = ProcessLock()


@contextmanager
def finishing(place: torch.device) -> Iterator[None]:
    """However the block ends, the work that it queued has finished by then.

    So no tensor is freed, and no lease ends, while the device may still read what it covers.
    """
    if _is_forked_child():
        raise FailedPrecondition(
            "CUDA cannot be used in a process that was forked after its parent had used it. Start "
            "workers with 'spawn' or 'forkserver', or move the session to the CPU with "
            "set_providers(['CPUExecutionProvider'])."
        )
    current = -1 if place.type == "cpu" else place.index  # a negative one changes nothing
    try:
        with torch.cuda.device(current), torch.autocast(place.type, enabled=False):
            try:
                yield
            finally:
                torch.get_device_module(place).synchronize(place)
    except torch.OutOfMemoryError as error:
        traceback.clear_frames(error.__traceback__)  # which hold tensors
        raise ResourceExhausted(f"the GPU ran out of memory: {error}") from None
    except torch.AcceleratorError as error:  # most of these break CUDA for the whole process
        raise EPFail(f"the GPU failed: {error}") from error


@contextmanager
def precision(use_tf32: bool) -> Iterator[None]:
    """PyTorch has these switches only for the whole process, and reads them as it queues."""
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    with _settings.held():
        before = [backend.fp32_precision for backend in backends]
        try:
            for backend in backends:
                backend.fp32_precision = "tf32" if use_tf32 else "ieee"
            yield
        finally:
            for backend, setting in zip(backends, before, strict=True):
                backend.fp32_precision = setting


def drain(place: torch.device) -> None:
    """Wait for the device, and give the memory that PyTorch has kept back to the driver."""
    with suppress(FailedPrecondition, EPFail), finishing(place):  # then there is nothing to give
        torch.cuda.empty_cache()


def _is_forked_child() -> bool:
    if not _first_user:
        _first_user.append(os.getpid())
    return _first_user[0] != os.getpid()
