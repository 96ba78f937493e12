"""Lets a run write its outputs into arrays that the caller provides."""

from collections.abc import Iterable, Iterator, Mapping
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
        arrays = [*_arrays_in(feeds), *self._arrays.values()]
        return {
            name: array
            for name, array in self._arrays.items()
            if array.flags.carray and array.dtype != STRING  # row-major, aligned and writable
            if sum(np.may_share_memory(array, other) for other in arrays) == 1
        }


def _arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays_in(item)
