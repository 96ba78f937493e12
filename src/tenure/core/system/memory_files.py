"""Linux's files that live only in memory.

Pythons that were built for an old C library, such as conda's, have neither `os.memfd_create` nor
the constants of seals, even where the library that they run on does.
"""

import ctypes
import fcntl
import os

_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_GET_SEALS, _F_SEAL_SHRINK = 1033, 1034, 2

_libc = ctypes.CDLL(None, use_errno=True)


def create(name: str) -> int:
    """Create a memory file, and return its descriptor. The name shows only in /proc."""
    descriptor: int = _libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def forbid_shrinking(descriptor: int) -> None:
    """Seal the file against shrinking, so that no mapping of it can lose its pages."""
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK)


def can_shrink(descriptor: int) -> bool:
    return not fcntl.fcntl(descriptor, _F_GET_SEALS) & _F_SEAL_SHRINK
