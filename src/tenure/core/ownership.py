"""Owners and leases: whatever is in use stays alive, and whatever is closed is gone.

An `Owner` holds resources, and a `Lease` holds an owner open. An owner that depends on another
leases it until its own resources are gone. That one rule gives the teardown order, whether
teardown starts from `close`, the garbage collector, a failed constructor or interpreter exit.

Nothing here takes a lock that a finaliser could need: finalisers run on any thread, between any
two statements. Each race is settled by one atomic operation on a built-in container instead.
"""

from __future__ import annotations

import atexit
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import TypeVar

from tenure.core.cancellation import Cancellation
from tenure.core.errors import Closed

T = TypeVar("T")

_EXIT_PATIENCE_S = 5.0  # for a daemon thread to leave a NumPy step; its resources stay otherwise
_unreleased: dict[Owner, None] = {}  # in order of creation


class Lease:
    """Holds an owner open for the length of a `with` block."""

    __slots__ = ("_owner", "cancellation", "thread")

    def __init__(self, owner: Owner, cancellation: Cancellation | None) -> None:
        self._owner = owner
        self.cancellation = cancellation
        self.thread: int | None = threading.get_ident()  # None while it waits to be handed over

    def __enter__(self) -> None:
        self._owner._admit(self)

    def __exit__(self, *_: object) -> None:
        self._owner._dismiss(self)


class Owner:
    """Releases what it owns, in reverse order, once it is closed and its last lease has ended.

    Closing a `parent` closes its dependents first. A `part` is one of another owner's resources,
    and is left open until that owner releases it, because its runs may still need it.
    """

    def __init__(self, name: str, parent: Owner | None = None, *, part: bool = False) -> None:
        self.name = name
        self._is_part = part
        self.closed = False
        self._holders: dict[Lease | Owner, None] = {}
        self._sharers: dict[Owner, None] = {}
        self._resources = ExitStack()
        self._unclaimed = [True]  # whoever pops this does the release
        self._releasing_thread: int | None = None
        self._released = _Latch()
        if parent is not None:
            parent._admit(self)
            self._resources.callback(parent._dismiss, self)
        _unreleased[self] = None

    def own(self, resource: T, release: Callable[[T], object]) -> T:
        """Take charge of a resource. The caller holds a lease, or has not shared the owner yet."""
        self._resources.callback(release, resource)
        return resource

    def share(self, part: Owner) -> Owner:
        """Own a part jointly with others: the last to let go closes it.

        The part is new, or the caller holds a lease on one of those others.
        """
        part._sharers[self] = None
        self._resources.callback(part._lose_sharer, self)
        return part

    def close_with(self, handle: object) -> None:
        """Close when `handle`, the object that the user holds, is collected."""
        finaliser = weakref.finalize(handle, self.close, wait=False)
        finaliser.atexit = False  # exit has an order of its own, below

    def lease(self, cancellation: Cancellation | None = None) -> Lease:
        """Entering the lease raises `Closed` if the owner is closed."""
        return Lease(self, cancellation)

    def close(self, *, cancel: bool = False, wait: bool = True) -> None:
        """Refuse new leases, close dependents, and release once all of them are done.

        A thread that is itself inside a lease or a release does not wait, since others may be
        waiting for it. The last lease to end then does the release.
        """
        self.closed = True
        with ExitStack() as pending:  # runs every callback, even if one raises
            pending.callback(self._release_if_idle)
            for holder in list(self._holders):
                if isinstance(holder, Owner):
                    pending.callback(holder.close, cancel=cancel, wait=False)
                elif cancel and holder.cancellation is not None:
                    holder.cancellation.cancel(f"{self.name} was closed")
        if wait and self in _unreleased and not _this_thread_is_busy():
            self._released.wait()

    def _admit(self, holder: Lease | Owner) -> None:
        # Enter first and look second, while `close` does the opposite: one sees the other.
        try:
            self._holders[holder] = None
            if self.closed:
                raise Closed(f"{self.name} is closed")
        except BaseException:
            self._dismiss(holder)
            raise

    def _dismiss(self, holder: Lease | Owner) -> None:
        self._holders.pop(holder, None)
        if self.closed:
            self._release_if_idle()

    def _lose_sharer(self, sharer: Owner) -> None:
        del self._sharers[sharer]
        if not self._sharers:
            self.close(wait=False)

    def _release_if_idle(self) -> None:
        if self._holders:
            return
        try:
            self._unclaimed.pop()
        except IndexError:
            return
        try:
            self._releasing_thread = threading.get_ident()
            self._resources.close()
        finally:
            _unreleased.pop(self, None)
            self._released.open()


class _Latch:
    """A one-way gate. Unlike `threading.Event`, opening it never blocks."""

    def __init__(self) -> None:
        self._shut = threading.Lock()
        self._shut.acquire()
        self.open = self._shut.release

    def wait(self, timeout: float = -1) -> None:
        if self._shut.acquire(timeout=timeout):
            self._shut.release()


def _this_thread_is_busy() -> bool:
    me = threading.get_ident()
    return any(
        owner._releasing_thread == me
        or any(isinstance(h, Lease) and h.thread == me for h in list(owner._holders))
        for owner in list(_unreleased)
    )


def _close_all() -> None:
    owners = [owner for owner in list(_unreleased) if not owner._is_part]
    with ExitStack() as pending:
        if owners and not _this_thread_is_busy():
            for owner in owners:
                pending.callback(owner._released.wait, _EXIT_PATIENCE_S / len(owners))
        for owner in owners:
            pending.callback(owner.close, cancel=True, wait=False)


def _forget_other_threads() -> None:
    """In a forked child, end the leases and releases of the threads that did not come along."""
    me = threading.get_ident()
    for owner in reversed(list(_unreleased)):
        if owner._releasing_thread not in (None, me):
            owner._unclaimed.append(True)
        for holder in list(owner._holders):
            if isinstance(holder, Lease) and holder.thread != me:
                del owner._holders[holder]


atexit.register(_close_all)
os.register_at_fork(after_in_child=_forget_other_threads)
