"""All that generated code asks of the operating system: the time, yielding, waiting and waking."""

import time

from tenure.core.dtypes import INT32, INT64
from tenure.jit.functions import call_libc
from tenure.jit.memory import Pointer, on_stack
from tenure.jit.values import Value, constant


def now() -> Value:
    """The monotonic clock, in nanoseconds."""
    seconds_and_nanoseconds = on_stack(INT64, 2)
    call_libc("clock_gettime", constant(time.CLOCK_MONOTONIC, INT32), seconds_and_nanoseconds)
    return seconds_and_nanoseconds[0] * 1_000_000_000 + seconds_and_nanoseconds[1]


def yield_core() -> None:
    call_libc("sched_yield")


def lock(mutex: Pointer) -> None:
    call_libc("pthread_mutex_lock", mutex)


def unlock(mutex: Pointer) -> None:
    call_libc("pthread_mutex_unlock", mutex)


def wait(condition: Pointer, mutex: Pointer) -> None:
    call_libc("pthread_cond_wait", condition, mutex)


def wake(condition: Pointer, *, everyone: bool = False) -> None:
    call_libc("pthread_cond_broadcast" if everyone else "pthread_cond_signal", condition)
