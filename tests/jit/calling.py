"""Calls a routine of the kernel language directly."""

import ctypes

import numpy as np

from tenure.jit.backend import Library
from tenure.jit.target import host


def call(routine, *arguments, target=None, **constants):
    """Arrays go as pointers, and all else as integers."""
    kinds = tuple(a.dtype if isinstance(a, np.ndarray) else None for a in arguments)
    code = routine.compile(kinds, target or host(), **constants)
    library = Library([code])
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(kinds))(library.address(code.symbol))
    function(*(a.ctypes.data if isinstance(a, np.ndarray) else a for a in arguments))
    library.close()
