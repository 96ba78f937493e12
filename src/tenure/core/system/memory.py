"""Memory that comes from the system and goes back to it: each mapping ends with its last view."""

import ctypes
import mmap
import weakref
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

import numpy as np

from tenure.core.budget import MACHINE_BYTES
from tenure.core.dtypes import UINT8, Array, DType
from tenure.core.errors import ResourceExhausted
from tenure.core.system.pages import HUGE_PAGE, PAGE, Pages, discard, map_private

ALIGNMENT = 64
MAX_WASTEFUL_RUNS = 16  # in a row that hardly use some working memory, before it is given back

_OBJECT_HEADER = object.__basicsize__
_libc = ctypes.CDLL(None)
_word_at = ctypes.c_int64.from_address


def address_of(array: Array) -> int:
    """Valid for as long as the caller keeps `array`.

    NumPy's ABI puts the data pointer first in the object. `array.ctypes` takes five times as long,
    and a small run asks for several addresses.
    """
    return _word_at(id(array) + _OBJECT_HEADER).value


def as_bytes(array: Array) -> Array:
    """The elements in row-major order: a view if they are laid out so."""
    return np.ascontiguousarray(array).reshape(-1).view(UINT8)


def empty(shape: tuple[int, ...], dtype: DType, room: Array | None = None) -> Array:
    try:
        return np.ndarray(shape, dtype, room)
    except ValueError:  # NumPy multiplies the lengths up even if one of them is zero
        raise ResourceExhausted(f"a tensor of shape {shape} is too large") from None


def carve(sizes: Sequence[int]) -> list[Array]:
    """Aligned byte arrays that share one mapping, and so huge pages, yet are freed one by one."""
    *offsets, total = _offsets(sizes)
    pages = map_pages(total)
    pieces = [
        np.frombuffer(pages, UINT8, size, at) for at, size in zip(offsets, sizes, strict=True)
    ]
    for at, piece in zip(offsets, pieces, strict=True):
        start = at + -at % PAGE
        length = (at + piece.size - start) // PAGE * PAGE
        if length > 0 and len(pieces) > 1:
            weakref.finalize(piece, discard, pages, start, length).atexit = False
    return pieces


class Block:
    """A mapping that is carved up again and again, and follows the demand up and down."""

    def __init__(self) -> None:
        self._bytes: Array = np.empty(0, UINT8)
        self._oversized_runs = 0
        self.touched = 0  # the most bytes that have been carved from this mapping

    @property
    def nbytes(self) -> int:
        return self._bytes.size

    @property
    def is_oversized(self) -> bool:
        """If so, carve it for every run, so that it can tell when to shrink."""
        return self._oversized_runs > 0

    def carve(self, sizes: Sequence[int]) -> list[Array]:
        """Pieces from earlier calls must be out of use."""
        *offsets, needed = _offsets(sizes)
        oversized = self._bytes.size > max(4 * needed, HUGE_PAGE)
        self._oversized_runs = self._oversized_runs + 1 if oversized else 0
        if needed > self._bytes.size or self._oversized_runs > MAX_WASTEFUL_RUNS:
            # Room to grow costs nothing until it is touched.
            roomy = needed + needed // 2 if self._bytes.size else needed
            size = min(roomy, max(needed, MACHINE_BYTES))
            self._bytes = np.frombuffer(map_pages(size), UINT8, size)
            self._oversized_runs = self.touched = 0
        self.touched = max(self.touched, needed)
        return [self._bytes[at : at + size] for at, size in zip(offsets, sizes, strict=True)]


def return_heap() -> None:
    """Have glibc give back what parsing and compiling left free in its heap."""
    with suppress(AttributeError):
        _libc.malloc_trim(0)


def _offsets(sizes: Sequence[int]) -> list[int]:
    """Of each piece, and of the end."""
    return list(accumulate((size + -size % ALIGNMENT for size in sizes), initial=0))


def map_pages(nbytes: int) -> Pages:
    """At least `nbytes`. The rest is never touched, and so costs nothing."""
    huge_bytes = nbytes - nbytes % HUGE_PAGE
    # Linux aligns a mapping to huge pages only if its length is a multiple of theirs.
    length = nbytes + -nbytes % HUGE_PAGE if huge_bytes else max(nbytes, 1)
    try:
        pages = map_private(length)
    except OSError as error:
        raise ResourceExhausted(f"could not allocate {nbytes:,} bytes: {error.strerror}") from None
    if huge_bytes:
        with suppress(AttributeError, OSError):  # only some systems have huge pages
            pages.madvise(mmap.MADV_HUGEPAGE, 0, huge_bytes)
    return pages
