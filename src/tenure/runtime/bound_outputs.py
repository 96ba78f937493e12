"""Lets a run write its outputs into arrays that the caller provides."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any, Self

import numpy as np

from tenure.core.dtypes import STRING, Array


class BoundFetches(tuple[str, ...]):
    """Names to fetch, some with the caller's array to write the result into.

    A result that was written there is that array. Any other is new, and the caller copies it.
    """

    _arrays: Mapping[str, Array]

    def __new__(cls, names: Iterable[str], arrays: Mapping[str, Array]) -> Self:
        fetches = super().__new__(cls, names)
        fetches._arrays = arrays
        return fetches

    def writable(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """The arrays that overlap nothing, since a later step or a restart reads feeds again."""
        arrays = [*self._arrays.values()]
        for feed in feeds.values():
            arrays += (feed,) if type(feed) is np.ndarray else _arrays_in(feed)
        found = {}
        for number, (name, array) in enumerate(self._arrays.items()):
            others = arrays[:number] + arrays[number + 1 :]
            is_plain = array.flags.carray and array.dtype != STRING  # row-major, aligned, writable
            if is_plain and not any(map(np.may_share_memory, others, repeat(array))):
                found[name] = array
        return found


def _arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays_in(item)
