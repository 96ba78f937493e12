"""The base of the resolver's records of groups and operations."""

from copy import copy

from tenure.core.errors import Error


class Record:
    """Collects the members' requests, until they are complete or one has failed."""

    error: Error | None = None

    def fail(self, error: Error) -> None:
        """Fail permanently, for every member including late ones. The first error stays."""
        self.error = self.error or copy(error)
