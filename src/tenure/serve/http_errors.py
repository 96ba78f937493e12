"""The server's errors, and their wording for clients."""

import logging
import re
import reprlib
from http import HTTPStatus

from tenure import errors

HUNG_UP = 499  # nginx's status for a client that has left. Only the metrics show it.

_log = logging.getLogger("tenure.serve")
_STATUSES: list[tuple[tuple[type[Exception], ...], int]] = [
    ((errors.Aborted, errors.FailedPrecondition, errors.Closed), HTTPStatus.SERVICE_UNAVAILABLE),
    ((errors.ResourceExhausted, MemoryError), HTTPStatus.REQUEST_ENTITY_TOO_LARGE),
    # The model has loaded, so what it cannot compute is down to the inputs.
    (
        (errors.InvalidArgument, errors.MissingInput, errors.Fail, errors.NotImplemented),
        HTTPStatus.BAD_REQUEST,
    ),
]
# The folders of an absolute path. One in quotes may have spaces. A device's name is no path.
_FOLDERS = re.compile(
    r"""(?<=')/(?!job:)(?:(?:[^'\\]|\\.)*/)?  |  (?<=")/(?!job:)(?:[^"]*/)?
    | (?<![^\s(\[=,:])/(?!job:)(?=\S)(?:\S*/)?""",
    re.VERBOSE,
)
_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxstring = 2, 80


class HttpError(Exception):
    """A failed request: an HTTP status, and a cause in the client's terms."""

    def __init__(self, cause: str, status: int = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(cause)
        self.status = int(status)

    @classmethod
    def of(cls, error: Exception) -> "HttpError":
        """Convert an exception to a new `HttpError`, whose traceback keeps no tensors alive."""
        if isinstance(error, HttpError):
            return cls(str(error), error.status)
        status = next((status for kinds, status in _STATUSES if isinstance(error, kinds)), None)
        if status == HTTPStatus.BAD_REQUEST:  # it names nodes, which may look like paths
            return cls(explain(error), status)
        if status is None:
            _log.error("a run failed", exc_info=error)
        return cls(without_paths(explain(error)), status or HTTPStatus.INTERNAL_SERVER_ERROR)


def explain(error: Exception) -> str:
    """Describe an exception in valid UTF-8, which the name of a file need not be."""
    if isinstance(error, errors.Error):
        text = error.detail
    else:
        text = str(error) if isinstance(error, HttpError) else f"{type(error).__name__}: {error}"
    return text.encode(errors="backslashreplace").decode()


def without_paths(text: str) -> str:
    """Cut each absolute path in the text to its last part, which clients may see."""
    return _FOLDERS.sub("", text)


def quote(given: object) -> str:
    """Format a client's value briefly, and without control characters."""
    return _BRIEF.repr(given)
