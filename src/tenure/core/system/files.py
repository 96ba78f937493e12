"""Reading files that other processes may change or replace at any time."""

import errno
import os
import stat
from io import FileIO
from pathlib import Path


def is_on_disk(path: Path) -> bool:
    """Whether the path leads to a file with a name: not a pipe, a memfd or a deleted file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 0


def open_regular(path: Path) -> FileIO:
    """Open a file for reading, unbuffered. Raises `OSError` for anything but a regular file."""
    if not stat.S_ISREG(path.stat().st_mode):  # merely opening a pipe disturbs it
        raise OSError(errno.EINVAL, "it is not a file")
    return FileIO(path)


def read_into(buffer: memoryview, descriptor: int, offset: int) -> None:
    """Fill the buffer from this offset on. Threads may share the descriptor."""
    while buffer:
        if not (count := os.preadv(descriptor, [buffer], offset)):
            raise OSError(errno.EIO, "it was cut short while it was read")
        buffer, offset = buffer[count:], offset + count
