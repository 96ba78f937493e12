"""Threads for work that may wait for another process, and so must never queue behind other work."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import TypeAlias

from tenure.core.errors import ResourceExhausted

Work: TypeAlias = Callable[[], object]
_Inbox: TypeAlias = SimpleQueue[Work | None]


def start_thread(name: str, work: Work) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError as error:
        raise ResourceExhausted(f"the thread {name} could not be started: {error}") from None
    return thread


class CachedThreadPool:
    """A pool that starts work at once or raises, where a `ThreadPoolExecutor` would queue it."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: list[_Inbox] = []
        self._closed = False

    def start(self, work: Work) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            start_thread(self._name, partial(self._serve, inbox := SimpleQueue()))
        inbox.put(work)

    def close(self) -> None:
        """Have each thread exit after its current work, without waiting for that."""
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop().put(None)

    def _serve(self, inbox: _Inbox) -> None:
        while work := inbox.get():
            work()
            del work  # or an idle thread would keep its arguments alive
            self._idle.append(inbox)
            if self._closed:
                self.close()
