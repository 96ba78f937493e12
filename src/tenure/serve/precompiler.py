"""Compiles models in a child process, since that holds the GIL and would stall requests."""

import time

from tenure.core.system.children import ChildEnded, FunctionProcess
from tenure.serve.http_errors import HttpError, explain
from tenure.serve.loading import LoadRequest, load

_NICENESS = 2  # with much more, a server that is flat out would starve it
_MAX_IDLE_S = 30.0  # the process stays this long, since imports are half the cost of a load


class Precompiler(FunctionProcess):
    """A process that loads a model before the server does, and so leaves its plan in the cache."""

    def __init__(self) -> None:
        super().__init__(niceness=_NICENESS)
        self._last_used = 0.0

    def compile(self, request: LoadRequest) -> None:
        """Compile a model into the cache, or raise an `HttpError` that says why it failed."""
        try:
            self.call(_load, request)
        except ChildEnded as end:
            cause = f"the process that was loading it ended with status {end.status}"
            raise HttpError(cause) from None
        finally:
            self._last_used = time.monotonic()

    def close_if_idle(self) -> None:
        if time.monotonic() - self._last_used > _MAX_IDLE_S:
            self.close()


def _load(request: LoadRequest) -> None:
    try:
        session, _ = load(request)
        session.close()  # this waits until the cache is written
    except Exception as error:
        raise HttpError(explain(error)) from None
