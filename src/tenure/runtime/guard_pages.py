"""Arrays that expose reads and writes out of bounds. Each has a mapping of its own:

    guard page | margin of poison | the array | guard page

When its last view goes, the whole mapping turns into a guard, and its addresses stay out of use.
"""

import math
import weakref
from collections import deque

import numpy as np

from tenure.core.dtypes import STRING, UINT8, Array, DType
from tenure.core.system.memory import address_of, empty, map_pages
from tenure.core.system.pages import PAGE, Pages, discard, protect

# NaN in every float of 16 bits or more, far out of range as an index, and no valid address.
_POISON = np.uint16(0x7FFA)
_POISONED_PAGE = np.full(PAGE // 2, _POISON).tobytes()
_quarantine: deque[Pages] = deque(maxlen=1024)


def guarded(shape: tuple[int, ...], dtype: DType) -> Array:
    """Allocate an array between guard pages, filled with poison."""
    nbytes = math.prod(shape) * dtype.itemsize
    size = PAGE + -nbytes % PAGE + nbytes + PAGE
    pages = map_pages(size)
    whole = np.frombuffer(pages, UINT8, size)
    weakref.finalize(whole, _revoke, pages, address_of(whole)).atexit = False
    protect(address_of(whole), PAGE)
    protect(address_of(whole) + size - PAGE, PAGE)
    array = empty(shape, dtype, whole[-PAGE - nbytes :])
    poison(array)
    return array


def guarded_copy(array: Array) -> Array:
    copy = guarded(array.shape, array.dtype)
    copy[...] = array
    return copy


def sealed_copy(array: Array) -> Array:
    """A guarded copy that not even a kernel can write to. Strings never reach kernels."""
    if array.dtype == STRING:
        return array
    copy = guarded_copy(array)
    copy.flags.writeable = False
    inside = _between_guards(copy)
    protect(address_of(inside), inside.size, readable=True)
    return copy


def poison(array: Array) -> None:
    _between_guards(array).view(np.uint16).fill(_POISON)


def is_underrun(array: Array) -> bool:
    """Whether something was written into the margin before a guarded array."""
    margin = _between_guards(array)[: -array.nbytes % PAGE]
    return not _POISONED_PAGE.startswith(margin.tobytes())


def holds_poison(array: Array) -> bool:
    """Whether an array holds poison, whose bits arithmetic passes on as those of a NaN."""
    if array.dtype.kind not in "fiu" or array.itemsize < 4:  # small ones match by chance
        return False
    bits = array.view(f"u{array.itemsize}")
    wanted = np.frombuffer(_POISONED_PAGE, bits.dtype, 1)
    return bool((bits << 1 == wanted << 1).any())  # of either sign


def _between_guards(array: Array) -> Array:
    whole = array.base
    assert isinstance(whole, np.ndarray)
    return whole[PAGE:-PAGE]


def _revoke(pages: Pages, address: int) -> None:
    protect(address, len(pages))
    discard(pages)
    _quarantine.append(pages)
