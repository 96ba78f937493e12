"""The one place that a run looks to learn whether it should stop."""

import time
from typing import Protocol

from tenure.core.errors import Cancelled, DeadlineExceeded


class Switch(Protocol):
    """A flag that the caller may set from another thread, such as `RunOptions`."""

    terminate: bool


class Cancellation:
    """A run's deadline and its stop request. The run calls `check` between pieces of work."""

    __slots__ = ("_deadline", "_reason", "_switch", "_timeout")

    def __init__(self, timeout: float | None = None, switch: Switch | None = None) -> None:
        self._timeout = timeout
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._switch = switch
        self._reason: str | None = None

    def cancel(self, reason: str) -> None:
        self._reason = self._reason or reason

    def check(self) -> None:
        if self._reason is not None:
            raise Cancelled(f"the run was cancelled because {self._reason}")
        if self._switch is not None and self._switch.terminate:
            raise Cancelled("the run was cancelled because its terminate flag is set")
        if self._deadline is not None and time.monotonic() >= self._deadline:
            raise DeadlineExceeded(
                f"the run did not finish within its timeout of {self._timeout} s"
            )
