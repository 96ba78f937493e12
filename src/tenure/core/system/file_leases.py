"""Detects writers of a file, through Linux's file leases."""

import errno
import fcntl
import os
import signal
from contextlib import ExitStack
from pathlib import Path


def is_open_for_writing(path: Path) -> bool:
    """Whether any process has the file open for writing. Only its owner and root can find out."""
    try:
        with ExitStack() as stack:
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, file)
            # A writer that comes during the lease sends a signal, and the usual one is fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN
    return False
