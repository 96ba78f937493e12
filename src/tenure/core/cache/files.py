"""Files that are read whole and right, or not at all.

Each ends in a seal: a digest of its name and its content. It is written under another name and
then renamed, and never changed after that, so readers take no lock.
"""

import hashlib
import mmap
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from io import FileIO
from pathlib import Path
from typing import TypeAlias

from tenure.core.cache import names
from tenure.core.cache.folder import Folder, is_trusted, remove, usable
from tenure.core.pages import HUGE_PAGE

Stamp: TypeAlias = tuple[int, ...]

LARGE = 1 << 20  # bytes, from which a file is mapped, and its digest is remembered
SETTLED_NS = 2 * 10**9  # the coarsest tick of a file system's clock

_SEAL = hashlib.sha256().digest_size
_READ_AT_ONCE = 256 << 10


def read(folder: Folder, name: str, *, is_use: bool = True) -> memoryview | None:
    """None if the file is missing, damaged, or someone else's."""
    with suppress(OSError, ValueError), _open(folder.path / name) as file:
        status = os.fstat(file.fileno())
        if not (is_trusted(status) and folder.is_private(name)):
            return None
        if status.st_size < LARGE:
            whole = memoryview(file.readall())
            digest = hashlib.sha256(whole[:-_SEAL]).digest()
        else:
            whole = memoryview(mmap.mmap(file.fileno(), status.st_size, prot=mmap.PROT_READ))
            digest = _digest(folder, file, status.st_size - _SEAL)
        if whole[-_SEAL:] == _seal(name, digest):
            if is_use:
                with suppress(OSError):
                    os.utime(folder.path / name.partition("/")[0])
            return whole[:-_SEAL]
    return None


def write(
    folder: Folder,
    name: str,
    pieces: Iterable[bytes | memoryview],
    check: Callable[[], None] = lambda: None,
) -> bool:
    """Whether it worked. `check` may raise to stop it."""
    path, partial = folder.path / name, folder.path / names.name("partial", os.urandom(16))
    views = [memoryview(piece) for piece in pieces]
    length = sum(view.nbytes for view in views)
    try:
        if not (folder.is_private(name) and folder.make_room(length + _SEAL, check)):
            return False
        folder.path.mkdir(0o700, parents=True, exist_ok=True)
        # Unbuffered, or a forked child would flush its copy of the buffer.
        with FileIO(partial, "x", opener=lambda at, flags: os.open(at, flags, 0o600)) as file:
            digest = _write_sealed(file, name, views, check)
            if length >= LARGE:  # so that a change shows, even within this tick of the clock
                os.utime(file.fileno(), ns=(time.time_ns() - SETTLED_NS,) * 2)
            path.parent.mkdir(0o700, exist_ok=True)
            if path.is_dir():  # which a rename cannot replace
                remove(path)
            partial.replace(path)
            if length >= LARGE:
                write(folder, _note(os.fstat(file.fileno()), length), [digest])
                folder.trim(0, check)  # other processes may have counted on the same room
    except OSError:
        return False
    finally:
        with suppress(OSError):
            partial.unlink()
    return True


def remembered(make: Callable[[], bytes], kind: names.Kind, *identity: object) -> bytes:
    """What `make` gives, or gave in another process."""
    if (folder := usable()) is None:
        return make()
    name = names.name(kind, *identity)
    if (found := read(folder, name)) is not None:
        return bytes(found)
    write(folder, name, [made := make()])
    return made


class Witness:
    """Takes digests of the user's files, and can tell later whether they still hold."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._seen: dict[Path, tuple[Stamp, bytes, bool] | None] = {}

    def digest(self, path: Path) -> bytes | None:
        """None for what is no readable file."""
        if path not in self._seen:
            self._seen[path] = self._look(path)
        seen = self._seen[path]
        return seen and seen[1]

    def saw_no_change(self) -> bool:
        def holds(path: Path, stamp: Stamp, digest: bytes, was_settled: bool) -> bool:
            if was_settled:
                return _stamp(path.stat()) == stamp
            return (self._look(path) or ())[:2] == (stamp, digest)

        with suppress(OSError):
            return all(seen and holds(path, *seen) for path, seen in self._seen.items())
        return False

    def _look(self, path: Path) -> tuple[Stamp, bytes, bool] | None:
        with suppress(OSError, ValueError), _open(path) as file:
            status = os.fstat(file.fileno())
            settled = _is_settled(status)
            return _stamp(status), _digest(self._folder, file, status.st_size), settled
        return None


def _digest(folder: Folder, file: FileIO, length: int) -> bytes:
    """Of the file's first bytes. It is read, not mapped, so that it does not become resident."""
    status = os.fstat(file.fileno())
    note = _note(status, length)
    if length >= LARGE and (known := read(folder, note)) is not None:
        return bytes(known)
    worth_noting = length >= LARGE and _is_settled(status)
    content, buffer = hashlib.sha256(), memoryview(bytearray(min(length, _READ_AT_ONCE)))
    while count := file.readinto(buffer[: length - file.tell()]):
        content.update(buffer[:count])
    if worth_noting and _stamp(os.fstat(file.fileno())) == _stamp(status):
        write(folder, note, [content.digest()])
    return content.digest()


def _open(path: Path) -> FileIO:
    if not stat.S_ISREG(path.stat().st_mode):  # merely opening a pipe disturbs it
        raise OSError(f"{path} is not a file")
    return FileIO(path)


def _write_sealed(
    file: FileIO, name: str, pieces: Iterable[memoryview], check: Callable[[], None]
) -> bytes:
    """Returns the digest of the content."""
    content = hashlib.sha256()
    for block in _blocks(pieces):
        check()
        content.update(block)
        _write_all(file, block)
    _write_all(file, memoryview(_seal(name, content.digest())))
    return content.digest()


def _blocks(pieces: Iterable[memoryview]) -> Iterator[memoryview]:
    """Linux can keep what is written in whole huge pages as such, and then maps it so.

    Each block overwrites the last. It is mapped, since glibc would keep it in this thread's heap.
    """
    room = block = memoryview(mmap.mmap(-1, HUGE_PAGE, flags=mmap.MAP_PRIVATE))
    for rest in pieces:
        while count := min(len(rest), len(room)):
            room[:count] = rest[:count]
            room, rest = room[count:], rest[count:]
            if not room:
                yield (room := block)
    yield block[: HUGE_PAGE - len(room)]


def _write_all(file: FileIO, content: memoryview) -> None:
    while content:
        content = content[file.write(content) :]


def _seal(name: str, digest: bytes) -> bytes:
    return hashlib.sha256(os.fsencode(name) + digest).digest()


def _stamp(status: os.stat_result) -> Stamp:
    """Unlike the other time, ctime cannot be set back."""
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_settled(status: os.stat_result) -> bool:
    """Whether any further change is sure to give the file another stamp."""
    return time.time_ns() - status.st_ctime_ns > SETTLED_NS


def _note(status: os.stat_result, length: int) -> str:
    """The name under which a file's digest is remembered."""
    return names.name("digest", _boot(), _stamp(status), length)


@cache
def _boot() -> bytes:
    """A crash can lose a file's content yet keep its stamp, and machines number disks alike."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_bytes()
    except OSError:
        return os.urandom(16)
