"""Parses small requests on the event loop, and large ones in child processes."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from queue import LifoQueue
from typing import TypeVar

from tenure.core.system.children import ChildEnded, FunctionProcess
from tenure.serve.http_errors import HttpError

MAX_INLINE_BYTES = 512 << 10  # this much text takes about 10 ms to parse

_MAX_PROCESSES = 4
_BYTES_PER_TEXT_BYTE = 16  # the memory that parsing takes, for JSON of short numbers

T = TypeVar("T")


class ParserPool:
    """A pool of processes, each started when first needed. Threads would share the GIL."""

    def __init__(self, memory: int, max_body: int) -> None:
        """Allow as many processes as can parse the largest bodies in `memory`, and at least one."""
        count = min(max(1, memory // (_BYTES_PER_TEXT_BYTE * max_body)), _MAX_PROCESSES)
        self._children = [FunctionProcess() for _ in range(count)]
        self._idle: LifoQueue[FunctionProcess] = LifoQueue()
        for child in self._children:
            self._idle.put(child)
        self._threads = ThreadPoolExecutor(count, "tenure-parser")

    async def parse(self, text_bytes: int, function: Callable[..., T], *arguments: object) -> T:
        """Call `function(*arguments)`, in a child process if `text_bytes` is large."""
        if text_bytes <= MAX_INLINE_BYTES:
            return function(*arguments)
        return await asyncio.wrap_future(self._threads.submit(self._call, function, *arguments))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.interrupt()
        self._threads.shutdown()
        for child in self._children:
            child.close()

    def _call(self, function: Callable[..., T], *arguments: object) -> T:
        child = self._idle.get()
        try:
            return child.call(function, *arguments)
        except ChildEnded as end:
            cause = f"the process that was parsing the request ended with status {end.status}"
            raise HttpError(cause, HTTPStatus.SERVICE_UNAVAILABLE) from None
        finally:
            self._idle.put(child)
