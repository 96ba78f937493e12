"""A process that loads a model before the server does, and so leaves its plan in the cache."""

import time

from tenure.core.system.children import ChildEnded, FunctionProcess
from tenure.serve.http_errors import HttpError, explain
from tenure.serve.loading import LoadRequest, load

_NICENESS = 2  # with much more, a server that is flat out would starve it
_MAX_IDLE_S = 30.0  # after a load, since imports are half the cost of the next


class Precompiler(FunctionProcess):
    def __init__(self) -> None:
        super().__init__(niceness=_NICENESS)
        self._last_used = 0.0

    def compile(self, request: LoadRequest) -> None:
        """Raises a `HttpError` that says why the model does not load."""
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
        session.close()  # which waits until the cache is written
    except Exception as error:
        raise HttpError(explain(error)) from None
