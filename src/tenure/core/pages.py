"""The system's pages of memory."""

import ctypes
import mmap

from tenure.core.errors import ResourceExhausted

HUGE_PAGE = 2 << 20
NO_ACCESS = 0

_libc = ctypes.CDLL(None)


def protect(address: int, nbytes: int, access: int) -> None:
    """From now on, any other kind of access to the pages that hold these bytes ends the process."""
    before = address % mmap.PAGESIZE
    if _libc.mprotect(ctypes.c_void_p(address - before), ctypes.c_size_t(before + nbytes), access):
        raise ResourceExhausted("the system has no room for another guard page")
