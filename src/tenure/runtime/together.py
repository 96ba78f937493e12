"""Runs the parts of one step side by side. The step ends once, after all of its parts have."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import TypeVar

from tenure.core.cancellation import Cancellation
from tenure.core.errors import ResourceExhausted

T = TypeVar("T")


def together(parts: Sequence[Callable[[Cancellation], T]], cancellation: Cancellation) -> list[T]:
    """The first part runs on this thread, and each other on one of its own, as parts may block.

    The first failure cancels the other parts, and is the one raised. Theirs merely follow from it.
    """
    results: dict[int, T] = {}
    failures: list[BaseException] = []
    endings: list[Future[None]] = [Future() for _ in parts[1:]]
    with cancellation.child() as shared:

        def fail(error: BaseException) -> None:
            failures.append(error)
            shared.cancel("another part of it failed")

        def attempt(number: int, ending: Future[None]) -> None:
            if ending.set_running_or_notify_cancel():
                try:
                    results[number] = parts[number](shared)
                except BaseException as error:
                    fail(error)
                ending.set_result(None)

        try:
            for number, ending in enumerate(endings, 1):
                _start(threading.Thread(target=attempt, args=(number, ending), daemon=True))
            results[0] = parts[0](shared)
        except BaseException as error:
            fail(error)
        # Not even Ctrl-C may end this wait, because the parts rely on the caller's leases.
        while endings:
            try:
                if not (failures and endings[-1].cancel()):
                    endings[-1].result()
                endings.pop()
            except BaseException as error:
                fail(error)
    try:
        if failures:
            raise next((e for e in failures if not isinstance(e, Exception)), failures[0])
    finally:
        failures.clear()  # or the error and this frame would keep each other alive
    return [results[number] for number in range(len(parts))]


def _start(thread: threading.Thread) -> None:
    try:
        thread.start()
    except RuntimeError as error:
        raise ResourceExhausted(f"a device's thread could not be started: {error}") from None
