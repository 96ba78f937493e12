"""A child process for work that holds the GIL for long stretches, which requests would wait out."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

from tenure.serve.http_errors import HttpError

T = TypeVar("T")


class Child:
    """A process that calls one function at a time. It starts at the first call, or after a loss."""

    def __init__(self, activity: str, niceness: int = 0) -> None:
        """`activity` names the process in an error, as in "that was loading it"."""
        self._activity, self._niceness = activity, niceness
        self._process: subprocess.Popen[bytes] | None = None

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """The function's result, or its exception. Both travel as pickles."""
        if self._process is None or self._process.poll() is not None:
            self.close()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self._niceness)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                process_group=0,  # Ctrl-C is the server's to act on
            )
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            pickle.dump((function, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            outcome: list[T | Exception] = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self.close()
            cause = f"the process that was {self._activity} ended with status {process.returncode}"
            raise HttpError(cause, HTTPStatus.SERVICE_UNAVAILABLE) from None
        except BaseException:  # the pipes are in mid-message
            self.close()
            raise
        if isinstance(outcome[0], Exception):
            raise outcome.pop()  # type: ignore[misc]  # a name for it would make a cycle
        return outcome[0]

    def interrupt(self) -> None:
        """End a `call` that another thread is in."""
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(BrokenPipeError), process:
                process.kill()


def _main() -> None:
    os.nice(int(sys.argv[1]))
    with suppress(OSError):  # if memory runs out, the system should end this and not the server
        Path("/proc/self/oom_score_adj").write_text("1000")
    outcomes = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints is no outcome
    with suppress(EOFError, BrokenPipeError):  # the server has ended
        while True:
            pickle.dump(
                [_outcome(*pickle.load(sys.stdin.buffer))], outcomes, pickle.HIGHEST_PROTOCOL
            )
            outcomes.flush()


def _outcome(function: Callable[..., object], arguments: tuple[object, ...]) -> object:
    try:
        return function(*arguments)
    except Exception as error:
        return error


if __name__ == "__main__":
    _main()
