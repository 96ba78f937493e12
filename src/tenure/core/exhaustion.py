"""Turns the many ways in which a process runs out of something into `ResourceExhausted`."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from tenure.core.errors import ResourceExhausted
from tenure.core.system.pages import map_private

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


def require_headroom(nbytes: int, purpose: str) -> None:
    """Call this before code that ends the process, or leaves it broken, if an allocation fails."""
    try:
        map_private(nbytes).close()
    except OSError as error:
        raise ResourceExhausted(
            f"{purpose} needs {nbytes >> 20} MiB of memory to spare: {error.strerror}"
        ) from None


@contextmanager
def naming_exhaustion(activity: str) -> Iterator[None]:
    """Any line may allocate, and any import opens files, so this goes around a whole call."""
    try:
        yield
    except (MemoryError, OSError) as error:
        if (what := lacking(error)) is None:
            raise
        cause = f": {error}" if str(error) else ""
        raise ResourceExhausted(f"{activity} ran out of {what}{cause}") from None
