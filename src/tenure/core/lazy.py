"""An attribute that is computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy(Generic[T]):
    """For pure functions. Before Python 3.12, `functools.cached_property` takes a lock, which a
    forked child can inherit locked. This takes none, so two threads may both do the work.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, _: object = None) -> T:
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
