"""Arrays whose misuse shows. Each has a mapping of its own:

    guard page | margin of poison | the array | guard page

When its last view goes, the whole mapping turns into a guard, and its addresses stay out of use.
"""

import math
import mmap
import weakref
from collections import deque

import numpy as np

from tenure.core.dtypes import STRING, UINT8, Array, DType
from tenure.core.system.memory import address_of, empty, map_pages
from tenure.core.system.pages import NO_ACCESS, discard, protect

# NaN in every float of 16 bits or more, far out of range as an index, and no valid address.
_POISON = np.uint16(0x7FFA)
_PAGE = mmap.PAGESIZE
_POISONED_PAGE = np.full(_PAGE // 2, _POISON).tobytes()
_quarantine: deque[mmap.mmap] = deque(maxlen=1024)


def fenced(shape: tuple[int, ...], dtype: DType) -> Array:
    """It starts out as poison."""
    nbytes = math.prod(shape) * dtype.itemsize
    size = _PAGE + -nbytes % _PAGE + nbytes + _PAGE
    pages = map_pages(size)
    whole = np.frombuffer(pages, UINT8, size)
    weakref.finalize(whole, _revoke, pages, address_of(whole)).atexit = False
    protect(address_of(whole), _PAGE, NO_ACCESS)
    protect(address_of(whole) + size - _PAGE, _PAGE, NO_ACCESS)
    array = empty(shape, dtype, whole[-_PAGE - nbytes :])
    poison(array)
    return array


def fenced_copy(array: Array) -> Array:
    copy = fenced(array.shape, array.dtype)
    copy[...] = array
    return copy


def sealed_copy(array: Array) -> Array:
    """A fenced copy that not even a kernel can write to. No kernel is given strings."""
    if array.dtype == STRING:
        return array
    copy = fenced_copy(array)
    copy.flags.writeable = False
    inside = _between_guards(copy)
    protect(address_of(inside), inside.size, mmap.PROT_READ)
    return copy


def poison(fenced_array: Array) -> None:
    _between_guards(fenced_array).view(np.uint16).fill(_POISON)


def is_underrun(fenced_array: Array) -> bool:
    """Whether something was written into the margin before it."""
    margin = _between_guards(fenced_array)[: -fenced_array.nbytes % _PAGE]
    return not _POISONED_PAGE.startswith(margin.tobytes())


def holds_poison(array: Array) -> bool:
    """Arithmetic passes a NaN's bits on. Elements of under 32 bits would match them by chance."""
    if array.dtype.kind not in "fiu" or array.itemsize < 4:
        return False
    bits = array.view(f"u{array.itemsize}")
    wanted = np.frombuffer(_POISONED_PAGE, bits.dtype, 1)
    return bool((bits << 1 == wanted << 1).any())  # of either sign


def _between_guards(fenced_array: Array) -> Array:
    whole = fenced_array.base
    assert isinstance(whole, np.ndarray)
    return whole[_PAGE:-_PAGE]


def _revoke(pages: mmap.mmap, address: int) -> None:
    protect(address, len(pages), NO_ACCESS)
    discard(pages)
    _quarantine.append(pages)
