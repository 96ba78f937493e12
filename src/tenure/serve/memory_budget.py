"""Limits the memory that the bodies and answers of all requests take together."""

from http import HTTPStatus

from tenure.serve.http_errors import HttpError

_MIN_TIGHT_BYTES = 128 << 20


class MemoryBudget:
    """A count of bytes in use, against a capacity. Only the event loop touches it."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.used = self.peak = 0

    @property
    def is_tight(self) -> bool:
        """Whether so much is in use that slow clients should not be waited for."""
        return self.used > min(self.capacity // 2, _MIN_TIGHT_BYTES)

    def take_peak(self) -> int:
        """Return the most that was in use since the last call."""
        peak, self.peak = self.peak, self.used
        return peak


class Reservation:
    """One request's part of the memory budget."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._nbytes = 0

    def add(self, nbytes: int) -> None:
        budget = self._budget
        if budget.used + nbytes > budget.capacity:
            bound = f"the {budget.capacity:,} bytes that this server has for bodies and answers"
            if self._nbytes + nbytes > budget.capacity:
                cause = f"the request needs more than {bound}"
                raise HttpError(cause, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            raise HttpError(
                f"other requests hold too much of {bound}", HTTPStatus.TOO_MANY_REQUESTS
            )
        self._nbytes += nbytes
        budget.used += nbytes
        budget.peak = max(budget.peak, budget.used)

    def close(self) -> None:
        self._budget.used -= self._nbytes
        self._nbytes = 0
