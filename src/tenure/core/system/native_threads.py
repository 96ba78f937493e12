"""Threads that run generated code and never enter Python."""

import ctypes
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

_libc = ctypes.CDLL(None)


class NativeThread:
    """A thread's handle. It exists before the thread does, so Ctrl-C cannot lose a started one."""

    def __init__(self) -> None:
        self._handle = ctypes.c_void_p()

    def start(self, function: int, argument: int) -> str | None:
        """Call the code at address `function` on a new thread, or else return why not."""
        call = map(ctypes.c_void_p, (function, argument))
        error = _libc.pthread_create(ctypes.byref(self._handle), None, *call)
        return os.strerror(error) if error else None

    def join(self) -> None:
        if self._handle:
            _libc.pthread_join(self._handle, None)


def initialise_condition(condition: int, mutex: int) -> None:
    """Set up a condition variable and its mutex at these addresses, for `jit.primitives`."""
    _libc.pthread_mutex_init(ctypes.c_void_p(mutex), None)
    _libc.pthread_cond_init(ctypes.c_void_p(condition), None)


@contextmanager
def without_signals() -> Iterator[None]:
    """Keep SIGINT and SIGTERM from threads that start in the block, which could not handle them."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
