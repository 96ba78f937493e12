"""Long sequential jobs as short tasks, so that a run can pause part of the way through them."""

from collections.abc import Iterator
from contextlib import contextmanager

from tenure.jit.control import Variable, repeat, when
from tenure.jit.functions import Task, call_libc
from tenure.jit.memory import Atomic, Pointer, Tensor
from tenure.jit.values import Index, as_value

WORDS_PER_RELAY = 16  # so that no two relays share a cache line
_BUSY, _LEGS_DONE, _CALLER_WAITS = 0, 1, 2


@contextmanager
def next_leg(task: Task, relays: Tensor | None, legs: Index) -> Iterator[tuple[Index, Index]]:
    """Take any relay that is free and unfinished, and yield its number and that of its next leg.

    The step has a task for each leg of each relay. `relays` is (count, WORDS_PER_RELAY) and starts
    as zeros, or is None if there is one leg. A task waits only for tasks that are running.
    """
    if relays is None:
        yield task.index, 0
        return
    count = relays.shape[0]
    # Only the caller watches the clock, and only between tasks, so workers give way to it.
    is_caller, caller_waits = task.thread == 0, Atomic(relays.start + _CALLER_WAITS)
    with when(is_caller):
        caller_waits.write(1)
    attempts = Variable(0)
    with repeat() as leave_if:
        number = (task.index // legs + attempts.value) % count
        words = relays[number].start
        with when(is_caller | (caller_waits.read() == 0)):
            leave_if(_take(words, legs).value)
        attempts.value += 1
        with when(as_value(attempts.value % count) == 0):
            call_libc("sched_yield")
    with when(is_caller):
        caller_waits.write(0)
    leg = Atomic(words + _LEGS_DONE).add(1)
    yield number, leg
    Atomic(words + _BUSY).write(0)


def _take(words: Pointer, legs: Index) -> Variable:
    """Whether this task now holds the relay. One that is finished stays held for good."""
    busy, taken = Atomic(words + _BUSY), Variable(False)
    with when(busy.read() == 0), when(busy.exchange(1) == 0):
        taken.value = Atomic(words + _LEGS_DONE).read() < legs
    return taken
