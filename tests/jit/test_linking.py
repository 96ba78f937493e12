"""Linking, wherever the system has room."""

import sys

import pytest

from tests.support import run_script


@pytest.mark.skipif(sys.platform != "linux", reason="relies on how Linux places mappings")
def test_code_reaches_its_constants_when_free_pages_are_gigabytes_apart():
    run_script("""
        import ctypes, mmap
        import numpy as np
        from tenure.jit import maths
        from tests.jit.test_maths import evaluate

        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        PAGE, GAP, HOLES = mmap.PAGESIZE, 4 << 30, 32

        def reserve(nbytes):
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
            return libc.mmap(None, ctypes.c_size_t(nbytes), 0, flags, -1, ctypes.c_long(0))

        x = np.linspace(-1, 1, 100, dtype=np.float32)
        near = evaluate(maths.exp, x)
        start = reserve(HOLES * GAP)
        while reserve(PAGE) > start:  # the highest free page goes first
            pass
        for hole in range(start, start + HOLES * GAP, GAP):
            assert libc.munmap(ctypes.c_void_p(hole + PAGE), ctypes.c_size_t(PAGE)) == 0
        assert np.array_equal(evaluate(maths.exp, x), near)
    """)
