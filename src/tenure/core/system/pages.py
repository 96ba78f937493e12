"""The system's pages of memory."""

import ctypes
import errno
import mmap
import os
from contextlib import suppress

import numpy as np

from tenure.core.errors import ResourceExhausted

HUGE_PAGE = 2 << 20
NO_ACCESS = 0

_MAP_FIXED = 0x10

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64


class FileMapping(mmap.mmap):
    """A read-only mapping from `map_file`. Its pages can be discarded, and are then read again."""


def map_file(descriptor: int, nbytes: int) -> memoryview:
    """Map a file's first bytes read-only, for as long as any view of them lives.

    Before Python 3.13, `mmap` keeps a descriptor for each file, and a process may have only 1,024.
    So it only reserves the addresses here, and the file is mapped over them.
    """
    # Linux aligns a mapping to huge pages only if its length is a multiple of theirs.
    length = nbytes + -nbytes % HUGE_PAGE if nbytes > HUGE_PAGE else nbytes
    pages = FileMapping(-1, length, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    address, flags = _address_of(pages), mmap.MAP_SHARED | _MAP_FIXED
    if _libc.mmap(address, length, mmap.PROT_READ, flags, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memoryview(pages)[:nbytes]


def discard(pages: mmap.mmap, start: int = 0, length: int | None = None) -> None:
    """Give these pages back to the system, unless the process has locked them, as by `mlockall`."""
    with suppress(OSError):
        pages.madvise(mmap.MADV_DONTNEED, start, len(pages) if length is None else length)


def protect(address: int, nbytes: int, access: int) -> None:
    """From now on, any other kind of access to the pages that hold these bytes ends the process."""
    if not _mprotect(address, nbytes, access):
        raise ResourceExhausted("the system has no room for another guard page")


def may_become_executable() -> bool:
    """Whether the system lets this process execute memory that it has written.

    PR_SET_MDWE, seccomp or SELinux may forbid it, and at any time, so the answer is not kept.
    """
    with mmap.mmap(-1, mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as page:
        if _mprotect(_address_of(page), mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
            return True
        if (code := ctypes.get_errno()) == errno.ENOMEM:
            raise OSError(code, os.strerror(code))
    return False


def _mprotect(address: int, nbytes: int, access: int) -> bool:
    before = address % mmap.PAGESIZE
    start, length = ctypes.c_void_p(address - before), ctypes.c_size_t(before + nbytes)
    return not _libc.mprotect(start, length, access)


def _address_of(pages: mmap.mmap) -> int:
    return np.frombuffer(pages, np.uint8).ctypes.data
