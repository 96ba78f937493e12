"""Runs the parts of one step side by side. The step ends once, after all of its parts have."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from tenure.core.cancellation import Cancellation
from tenure.core.errors import ResourceExhausted
from tenure.core.ownership import Latch, work_under_anothers_lease
from tenure.core.system.process import start_thread

T = TypeVar("T")


def run_parallel(
    parts: Sequence[Callable[[Cancellation], T]], cancellation: Cancellation
) -> list[T]:
    """Run each part on its own thread, since it may block, and return their results.

    The caller only waits, so Ctrl-C never lands in the middle of a transfer. The first failure
    cancels the other parts, and is the one raised.
    """
    results: dict[int, T] = {}
    failures: list[BaseException] = []
    began: dict[int, bool] = {}  # settled by the part or, after a failure, by the caller
    endings = [Latch() for _ in parts]
    with cancellation.child() as shared:

        def fail(error: BaseException) -> None:
            failures.append(error)
            shared.cancel("another part of it failed")

        def attempt(number: int) -> None:
            work_under_anothers_lease()
            if began.setdefault(number, True):
                try:
                    results[number] = parts[number](shared)
                except BaseException as error:
                    fail(error)
            endings[number].open()

        # Not even Ctrl-C may end the wait, because the parts rely on the caller's leases.
        while True:
            try:
                for number in range(0 if failures else len(parts)):
                    _start(attempt, number)
                for number, ending in enumerate(endings):
                    if not failures or began.setdefault(number, False):
                        ending.wait()
                break
            except BaseException as error:
                fail(error)
    try:
        if failures:
            raise next((e for e in failures if not isinstance(e, Exception)), failures[0])
    finally:
        failures.clear()  # or the error and this frame would keep each other alive
    return [results[number] for number in range(len(parts))]


def _start(attempt: Callable[[int], None], number: int) -> None:
    try:
        start_thread(attempt, number)
    except RuntimeError as error:
        raise ResourceExhausted(f"a device's thread could not be started: {error}") from None
