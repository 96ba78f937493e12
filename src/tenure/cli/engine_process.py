"""Runs an engine in a process of its own, where its threads and libraries disturb no other."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tenure.cli.engines import ENGINES, Engine
from tenure.cli.failure import CommandError, explain
from tenure.core.system.children import ChildEnded, FunctionProcess

T = TypeVar("T")

_loaded: list[Engine] = []  # in the child, its engine once that has loaded


class EngineProcess:
    """A child process with a model loaded in one engine. It ends at its first failure."""

    def __init__(self, engine: str, model: Path, threads: int, **settings: object) -> None:
        self.engine, self._process = engine, FunctionProcess(keeps_log=True)
        self.version, self.load_seconds = self.call(_load, engine, model, threads, settings)

    def call(self, function: Callable[..., T], *arguments: object) -> T:
        """Call `function(engine, *arguments)` in the child."""
        try:
            result: T = self._process.call(_call, function, *arguments)
        except ChildEnded as end:
            parts = f"{self.engine} crashed ({end})", end.last_log_line
            raise CommandError(": ".join(filter(None, parts))) from None
        except CommandError as error:
            self.close()
            prefix = "" if self.engine == "tenure" else f"{self.engine} failed: "
            raise CommandError(f"{prefix}{error}") from None
        return result

    def close(self) -> None:
        self._process.close()


def _call(function: Callable[..., T], *arguments: object) -> T:
    try:
        return function(*_loaded, *arguments)
    except Exception as error:
        raise CommandError(explain(error)) from None


def _load(name: str, model: Path, threads: int, settings: dict[str, Any]) -> tuple[str, float]:
    start = time.perf_counter()
    _loaded.append(engine := ENGINES[name](model, threads, **settings))
    return engine.version, time.perf_counter() - start
