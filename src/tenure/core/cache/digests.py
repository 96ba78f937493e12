"""Digests of large contents, the same whether they are in memory or in a file.

The hash is BLAKE3, since a digest decides which weights answer: whoever could make two models
collide could put one in the other's place. A content is cut into blocks, so that threads can share
the work, and its digest is that of its blocks' digests.
"""

import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress

from blake3 import blake3

from tenure.core.system.files import read_into
from tenure.core.system.pages import HUGE_PAGE, map_private
from tenure.core.system.resources import available_cores

SIZE = 32
BLOCK_BYTES = HUGE_PAGE
MAX_THREADS = 8
MIN_BYTES_PER_THREAD = 4 << 20


def of_block(block: bytes | memoryview) -> bytes:
    return blake3(block).digest()


def combine(digests: Iterable[bytes]) -> bytes:
    return of_block(b"".join(digests))


def of_bytes(content: bytes | memoryview) -> bytes:
    view = memoryview(content)
    return combine(of_block(view[b.start : b.stop]) for b in _blocks(range(len(view))))


def of_ranges(descriptor: int, ranges: Sequence[range]) -> list[bytes]:
    """The digest of each of these ranges of a file. Raises `OSError` if one cannot be read whole.

    The file is read, not mapped, so it does not become resident, and may shrink without harm.
    """
    blocks = deque(block for whole in ranges for block in _blocks(whole))
    longest = max(map(len, blocks), default=1)
    found: dict[range, bytes] = {}

    def work() -> None:
        # Mapped, since glibc would keep the buffer in this thread's heap.
        buffer = memoryview(map_private(longest))
        with suppress(IndexError):  # no block is left
            while block := blocks.popleft():
                read_into(content := buffer[: len(block)], descriptor, block.start)
                found[block] = of_block(content)

    def assist() -> None:
        with suppress(OSError, MemoryError):  # the calling thread reports the missing block
            work()

    wanted = sum(map(len, ranges)) // MIN_BYTES_PER_THREAD
    helpers = []
    try:
        with suppress(RuntimeError):  # there is no room for another thread
            for _ in range(min(wanted, MAX_THREADS, available_cores()) - 1):
                (helper := threading.Thread(target=assist, name="tenure-digest")).start()
                helpers.append(helper)
        work()
    finally:
        blocks.clear()
        for helper in helpers:
            helper.join()
    try:
        return [combine(found[block] for block in _blocks(whole)) for whole in ranges]
    except KeyError:
        raise OSError("a block of the file could not be read") from None


def _blocks(whole: range) -> list[range]:
    return [whole[at : at + BLOCK_BYTES] for at in range(0, len(whole), BLOCK_BYTES)]
