"""An engine in a process of its own, where its threads and libraries disturb no other."""

import multiprocessing
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Self, TypeVar

from tenure.cli.engines import ENGINES
from tenure.cli.failure import CommandError, explain

T = TypeVar("T")


class EngineProcess:
    """The parent's handle on the process, which ends when the handle is closed."""

    def __init__(self, engine: str, model: Path, threads: int, **settings: object) -> None:
        self.engine = engine
        with ExitStack() as stack:
            self._output = stack.enter_context(tempfile.TemporaryFile())
            self._connection, theirs = multiprocessing.Pipe()
            stack.enter_context(self._connection)
            with theirs:
                code = f"from {__name__} import serve; serve({theirs.fileno()})"
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-c", code],  # -P: import nothing from the user's folder
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=self._output,
                    pass_fds=[theirs.fileno()],
                )
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            self.version: str
            self.load_seconds: float
            self.version, self.load_seconds = self._ask((engine, model, threads, settings))
            self._resources = stack.pop_all()

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """`function(engine, *arguments)`, computed in the worker."""
        result: T = self._ask((function, arguments))
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _ask(self, request: object) -> Any:
        try:
            self._connection.send(request)
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise CommandError(self._obituary()) from None
        if isinstance(reply, CommandError):
            raise (
                reply if self.engine == "tenure" else CommandError(f"{self.engine} failed: {reply}")
            )
        return reply

    def _obituary(self) -> str:
        status = self._process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._output.seek(0)
        last_log_line = self._output.read().decode(errors="replace").strip().splitlines()[-1:]
        return ": ".join([f"{self.engine} crashed ({cause})", *last_log_line])


def serve(descriptor: int) -> None:
    """The worker's whole life. It ends at its first failure, or when the parent is gone."""
    with Connection(descriptor) as connection:
        try:
            name, model, threads, settings = connection.recv()
            start = time.perf_counter()
            engine = ENGINES[name](model, threads, **settings)
            connection.send((engine.version, time.perf_counter() - start))
            while True:
                function, arguments = connection.recv()
                connection.send(function(engine, *arguments))
        except Exception as error:
            with suppress(OSError):
                connection.send(CommandError(explain(error)))
