"""Paths, and access to files that other processes may change or replace at any time."""

import errno
import os
import shutil
import stat
from io import FileIO
from pathlib import Path
from typing import IO, TypeAlias, TypeGuard

StrPath: TypeAlias = str | os.PathLike[str]
PATH_SEPARATOR = os.pathsep  # between the folders of a search path, such as PYTHONPATH


def is_path(value: object) -> TypeGuard[StrPath]:
    return isinstance(value, str | os.PathLike)


def as_path(path: StrPath) -> Path:
    """Convert to a `Path`. Unlike `Path()`, this also takes a path object that holds bytes."""
    return Path(os.fsdecode(path))


def size_of(file: IO[bytes]) -> int:
    """The length of an open file in bytes, even if its path has since been replaced."""
    return os.fstat(file.fileno()).st_size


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


def sync(file: IO[bytes]) -> None:
    """Wait until what was written to the file is on the disk."""
    file.flush()
    os.fsync(file.fileno())


def copy_permissions(source: Path, target: Path) -> None:
    shutil.copymode(source, target)
