"""The memory that the bodies and answers of all requests may take together."""

from http import HTTPStatus

from tenure.serve.http_errors import HttpError

_MIN_TIGHT_BYTES = 128 << 20


class Allowance:
    """A count of bytes in use, against a capacity. Only the event loop touches it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = self.peak = 0

    @property
    def is_tight(self) -> bool:
        """Whether so much is in use that slow clients should not be waited for."""
        return self.used > min(self.capacity // 2, _MIN_TIGHT_BYTES)

    def take_peak(self) -> int:
        """The most that was in use since the last call."""
        peak, self.peak = self.peak, self.used
        return peak


class Claim:
    """One request's part of the allowance."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._nbytes = 0

    def add(self, nbytes: int) -> None:
        allowance = self._allowance
        if allowance.used + nbytes > allowance.capacity:
            bound = f"the {allowance.capacity:,} bytes that this server has for bodies and answers"
            if self._nbytes + nbytes > allowance.capacity:
                cause = f"the request needs more than {bound}"
                raise HttpError(cause, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            raise HttpError(
                f"other requests hold too much of {bound}", HTTPStatus.TOO_MANY_REQUESTS
            )
        self._nbytes += nbytes
        allowance.used += nbytes
        allowance.peak = max(allowance.peak, allowance.used)

    def close(self) -> None:
        self._allowance.used -= self._nbytes
        self._nbytes = 0
