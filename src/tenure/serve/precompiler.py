"""A process that loads a model before the server does, and so leaves its plan in the cache."""

import time

from tenure.serve.child import Child
from tenure.serve.http_errors import HttpError, explain
from tenure.serve.loading import LoadRequest, load

_NICENESS = 2  # with much more, a server that is flat out would starve it
_KEPT_S = 30.0  # after a load, since imports are half the cost of the next


class Precompiler(Child):
    def __init__(self) -> None:
        super().__init__("loading it", _NICENESS)
        self._last_used = 0.0

    def compile(self, order: LoadRequest) -> None:
        """Raises a `HttpError` that says why the model does not load."""
        try:
            self.call(_load, order)
        finally:
            self._last_used = time.monotonic()

    def close_if_idle(self) -> None:
        if time.monotonic() - self._last_used > _KEPT_S:
            self.close()


def _load(order: LoadRequest) -> None:
    try:
        session, _ = load(order)
        session.close()  # which waits until the cache is written
    except Exception as error:
        raise HttpError(explain(error)) from None
