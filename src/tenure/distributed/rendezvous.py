"""The table through which the devices of one run hand values to each other."""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from tenure.core.cancellation import Cancellation, Registration
from tenure.core.devices import DeviceName
from tenure.core.errors import Cancelled, Error, InvalidArgument

Callback: TypeAlias = Callable[[Any, Error | None], object]  # (value, None) or (None, error)
Wait: TypeAlias = Callable[[Callable[[], bool]], object]  # is given a test for whether to stop

_KEY = re.compile("([^;]*);([0-9A-Fa-f]{1,16});([^;]*);([^;]+)")


@lru_cache(maxsize=1024)
def _canonical(device: str) -> str:
    return str(DeviceName.parse_full(device))


@dataclass(frozen=True, slots=True)
class Key:
    """The name of a channel, with canonical device names. The incarnation is the source's."""

    source: str
    incarnation: int
    destination: str
    edge: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "source", _canonical(self.source))
        object.__setattr__(self, "destination", _canonical(self.destination))
        if not self.edge or not 0 <= self.incarnation < 2**64:
            raise InvalidArgument(f"{self!r} needs an edge name and a 64-bit incarnation")

    def __str__(self) -> str:
        edge = self.edge.replace("%", "%25").replace(";", "%3B")  # ONNX names may hold anything
        return f"{self.source};{self.incarnation:016x};{self.destination};{edge}"

    @classmethod
    def parse(cls, text: str) -> Key:
        match = _KEY.fullmatch(text)
        if match is None:
            raise InvalidArgument(f"{text!r} is not a key: source;incarnation;destination;edge")
        source, incarnation, destination, edge = match.groups()
        edge = edge.replace("%3B", ";").replace("%25", "%")
        return cls(source, int(incarnation, 16), destination, edge)


class _Waiter:
    """A pending receive. A send, an abort and a cancellation race to claim it; one wins."""

    def __init__(self, key: Key, callback: Callback, cancellation: Cancellation) -> None:
        self.key = key
        self.callback = callback
        self.cancellation = cancellation
        self.registration: Registration | None = None
        self.claimant: int | None = None  # the thread that runs the callback
        self.unfinished = threading.Lock()
        self.unfinished.acquire()
        self._claimed = threading.Lock()

    def claim(self) -> bool:
        won = self._claimed.acquire(blocking=False)
        if won:
            self.claimant = threading.get_ident()
        return won


class Rendezvous:
    """Channels that serve values and receivers in order, and deliver each value once.

    Values are passed by reference. Callbacks run outside the lock, and each receiver gets an
    error object of its own, so that tracebacks do not pile up.
    """

    __slots__ = ("_error", "_lock", "_values", "_waiters")

    def __init__(self) -> None:
        self._lock = threading.RLock()  # reentrant, because a finaliser may abort
        self._error: Error | None = None
        self._values: dict[Key, deque[Any]] = {}
        # One queue for all keys, so that a cancelled waiter can leave it without the lock.
        self._waiters: dict[_Waiter, None] = {}

    def send(self, key: Key, value: Any) -> None:
        """Deliver or queue a value, without waiting for a receiver."""
        with self._lock:
            self.check()
            waiter = next((w for w in list(self._waiters) if w.key == key and w.claim()), None)
            if waiter is None:
                self._values.setdefault(key, deque()).append(value)
                return
        self._finish(waiter, value, None)

    def check(self) -> None:
        """Raise the error that the rendezvous was aborted with, if any."""
        if self._error is not None:
            raise copy(self._error)

    def recv(self, key: Key, cancellation: Cancellation, wait: Wait | None = None) -> Any:
        """Wait for a value. One that is already here is delivered even to a cancelled caller.

        `wait`, if given, is called to block briefly, and may deliver values meanwhile.
        """
        outcome: Future[tuple[Any, Error | None]] = Future()
        waiter = _Waiter(key, lambda *pair: outcome.set_result(pair), cancellation)
        try:
            self._enqueue(waiter)
            while wait and not outcome.done():
                cancellation.check()
                wait(outcome.done)
            cancellation.wait(outcome)
        except Error as stop:
            self._fail(waiter, stop)  # a send that got there first still delivers
        except BaseException:
            self._fail(waiter, Cancelled("the receiver was interrupted"))
            raise
        value, error = outcome.result()
        if error is not None:
            raise copy(error)  # this frame holds `error`, which would make a cycle
        return value

    def recv_async(self, key: Key, callback: Callback, cancellation: Cancellation) -> None:
        """Call `callback(value, error)` once, here or on the thread that ends the wait.

        Nothing polls for a callback: once it waits, `cancel` reaches it but a deadline does not.
        """
        self._enqueue(_Waiter(key, callback, cancellation))

    def abort(self, error: Error) -> None:
        """Drop all values, and fail every pending and later call. The first error stays."""
        with self._lock:
            first = self._error = self._error or copy(error)  # a copy holds no frames
            self._values.clear()
        with ExitStack() as pending:  # runs every callback, even if one raises
            for waiter in reversed(list(self._waiters)):
                pending.callback(self._fail, waiter, first)

    def close(self) -> None:
        """Wait for running callbacks, then cancel the receivers that remain."""
        self._await_callbacks()
        self.abort(Cancelled("the run has ended"))
        self._await_callbacks()  # those that began in between

    def _enqueue(self, waiter: _Waiter) -> None:
        with self._lock:
            self._waiters[waiter] = None
            queued = self._values.get(waiter.key)
            taken = [queued.popleft()] if queued and self._error is None and waiter.claim() else []
            if not queued:
                self._values.pop(waiter.key, None)
            if not taken:
                waiter.registration = waiter.cancellation.register(
                    lambda: self._fail_if_stopped(waiter)
                )
        if taken:
            self._finish(waiter, taken[0], None)
        else:
            self._fail_if_stopped(waiter)

    def _fail_if_stopped(self, waiter: _Waiter) -> None:
        """Fail the waiter if the rendezvous was aborted, or its run was cancelled."""
        if self._error is not None:
            self._fail(waiter, self._error)
            return
        try:
            waiter.cancellation.check()
        except Error as stop:
            self._fail(waiter, stop)

    def _fail(self, waiter: _Waiter, error: Error) -> None:
        if waiter.claim():
            self._finish(waiter, None, copy(error))

    def _finish(self, waiter: _Waiter, value: Any, error: Error | None) -> None:
        try:
            if waiter.registration is not None:
                waiter.cancellation.deregister(waiter.registration)
            waiter.callback(value, error)
        finally:
            self._waiters.pop(waiter, None)
            waiter.unfinished.release()

    def _await_callbacks(self) -> None:
        running = [waiter for waiter in list(self._waiters) if waiter.claimant is not None]
        # A callback that closes does not wait, since others may be waiting for it.
        if all(waiter.claimant != threading.get_ident() for waiter in running):
            for waiter in running:
                with waiter.unfinished:
                    pass
