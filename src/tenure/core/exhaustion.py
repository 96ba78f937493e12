"""Turns the many ways in which a process runs out of something into `ResourceExhausted`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from tenure.core.errors import ResourceExhausted

_LACKING = {
    errno.ENOMEM: "memory",
    errno.EMFILE: "file descriptors",
    errno.ENFILE: "file descriptors",
}


def lacking(error: BaseException) -> str | None:
    """What has run out, if that is what the error means."""
    if isinstance(error, OSError):
        return _LACKING.get(error.errno or 0)
    return "memory" if isinstance(error, MemoryError) else None


def exhausted(activity: str, error: BaseException) -> ResourceExhausted:
    cause = f": {error}" if str(error) else ""
    return ResourceExhausted(f"{activity} ran out of {lacking(error)}{cause}")


@contextmanager
def naming_exhaustion(activity: str) -> Iterator[None]:
    """Any line may allocate, and any import opens files, so this goes around a whole call."""
    try:
        yield
    except (MemoryError, OSError) as error:
        if lacking(error):
            raise exhausted(activity, error) from None
        raise
