"""What a process needs to supervise a tree of others, and to leave nothing of it behind."""

import ctypes
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36

parent_id = os.getppid


def update_environment(variables: Mapping[str, str]) -> None:
    os.environ.update(variables)


def make_folder(max_parent_length: int) -> Path:
    """Make a private temporary folder with a short path."""
    usual = tempfile.gettempdir()
    parent = usual if len(usual) <= max_parent_length else "/tmp"
    return Path(tempfile.mkdtemp(prefix="tenure-", dir=parent))


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def exiting_without_trace(folder: Path) -> Iterator[None]:
    """After the block, kill all descendants, even orphaned ones, remove `folder`, and exit."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        while descendants := psutil.Process().children(recursive=True):
            for process in descendants:
                with suppress(psutil.Error):
                    process.kill()
            with suppress(ChildProcessError):
                os.wait()
        remove_folder(folder)
        os._exit(0)
