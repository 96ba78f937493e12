"""Measures this machine's peak rate of multiply-adds, with no memory traffic."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from tenure.core.dtypes import FLOAT32
from tenure.jit.backend import Library
from tenure.jit.language import Index, Pointer, Routine, Span, Variable, lanes, loop, multiply_add
from tenure.jit.target import host

_CHAINS = 12  # enough to hide the latency, and few enough for any CPU's registers
_ROUNDS = 1 << 20
_ATTEMPTS = 10


@Routine
def _multiply_adds(memory: Pointer, rounds: Index) -> None:
    spans = [Span(number * lanes()) for number in range(_CHAINS)]
    factor, totals = memory.load(spans[0]), [Variable(memory.load(span)) for span in spans]
    for _ in loop(rounds):
        for total in totals:
            total.value = multiply_add(total.value, factor, factor)
    for span, total in zip(spans, totals, strict=True):
        memory.store(span, total.value)


def peak_flops(threads: int) -> float:
    """The peak float32 FLOPS of this many concurrent threads: the sum of each one's best."""
    code = _multiply_adds.compile((FLOAT32, None), host())
    with closing(Library([code])) as library, ThreadPoolExecutor(threads) as pool:
        run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(library.address(code.symbol))

        def best(_: int) -> float:
            zeros, seconds = np.zeros(_CHAINS * host().lanes, FLOAT32), []
            for _ in range(_ATTEMPTS):
                began = time.perf_counter()
                run(zeros.ctypes.data, _ROUNDS)
                seconds.append(time.perf_counter() - began)
            return 2 * _ROUNDS * zeros.size / min(seconds)

        return sum(pool.map(best, range(threads)))
