"""What the records of a group and of an operation have in common."""

from copy import copy

from tenure.core.errors import Error


class Record:
    """Collects what the members say, until it is settled or has failed."""

    error: Error | None = None

    def fail(self, error: Error) -> None:
        """For good and for every member, also those yet to arrive. The first error stays."""
        self.error = self.error or copy(error)
