"""The table through which the devices of one run hand values to each other."""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

from tenure.core.cancellation import Cancellation
from tenure.core.devices import DeviceName
from tenure.core.errors import Cancelled, Error, InvalidArgument

Wait: TypeAlias = Callable[[Callable[[], bool]], object]  # is given a test for whether to stop
_Waiter: TypeAlias = Future[tuple[Any, Error | None]]  # gets (value, None) or (None, error)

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


class Rendezvous:
    """Channels that serve values and receivers in order, and deliver each value once.

    Values are passed by reference. Each receiver gets an error object of its own, so that
    tracebacks do not pile up.
    """

    __slots__ = ("_aborted", "_error", "_lock", "_values", "_waiters")

    def __init__(self) -> None:
        self._lock = threading.RLock()  # reentrant, because a finaliser may abort
        self._error: Error | None = None
        self._aborted = Cancellation()  # holds the callbacks of `on_abort`
        self._values: dict[Key, deque[Any]] = {}
        self._waiters: dict[_Waiter, Key] = {}

    def send(self, key: Key, value: Any) -> None:
        """Deliver or queue a value, without waiting for a receiver."""
        with self._lock:
            self.check()
            for waiter, wanted in self._waiters.copy().items():
                if wanted == key and self._claim(waiter):
                    waiter.set_result((value, None))
                    return
            self._values.setdefault(key, deque()).append(value)

    def check(self) -> None:
        """Raise the error that the rendezvous was aborted with, if any."""
        if self._error is not None:
            raise copy(self._error)

    def recv(self, key: Key, cancellation: Cancellation, wait: Wait | None = None) -> Any:
        """Wait for a value. One that is already here is delivered even to a cancelled caller.

        `wait`, if given, is called to block briefly, and may deliver values meanwhile.
        """
        waiter: _Waiter = Future()
        try:
            with self._lock:
                if self._error is None and (queued := self._values.get(key)):
                    if len(queued) == 1:
                        self._values.pop(key, None)
                    return queued.popleft()
                self._waiters[waiter] = key
            self.check()  # only now, so that an abort is either seen here or finds the waiter
            while wait and not waiter.done():
                cancellation.check()
                wait(waiter.done)
            cancellation.wait(waiter)
        except Error:
            if self._claim(waiter):  # a send that got there first still delivers
                raise
        finally:
            self._claim(waiter)
        value, error = waiter.result()
        if error is not None:
            raise copy(error)  # this frame holds `error`, which would make a cycle
        return value

    def on_abort(self, callback: Callable[[Any], object]) -> None:
        """Call `callback(error)` once: on the thread that aborts, or now if one has already."""
        if self._aborted.register(lambda: callback(copy(self._error))) is None:
            callback(copy(self._error))

    def abort(self, error: Error) -> None:
        """Drop all values, and fail every pending and later call. The first error stays."""
        with self._lock:
            first = self._error = self._error or copy(error)  # a copy holds no frames
            self._values.clear()
        for waiter in self._waiters.copy():
            if self._claim(waiter):
                waiter.set_result((None, first))
        self._aborted.cancel(first.detail)

    def close(self) -> None:
        self.abort(Cancelled("the run has ended"))

    def _claim(self, waiter: _Waiter) -> bool:
        """Remove a waiter. A send, an abort and the receiver itself race for it, and one wins."""
        return self._waiters.pop(waiter, None) is not None
