"""The form of each method's answer, which the caller checks before it relies on one."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import call
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from tenure.runtime.batch_splitter import DeviceJob

Check = Callable[[Any], bool]


@cache
def answer_check(method: Callable[..., Any]) -> Check:
    """A test of whether a value has the type that the method is declared to return."""
    return _check(get_type_hints(method)["return"])


def _check(kind: Any) -> Check:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if kind is Any:
        return lambda _: True
    if origin in (list, set) or (origin is tuple and arguments[-1] is ...):
        each = _check(arguments[0])
        return lambda value: isinstance(value, origin) and all(map(each, value))
    if issubclass(origin, tuple):
        fields = [*map(_check, arguments or get_type_hints(kind).values())]
        return lambda value: (
            isinstance(value, origin)
            and len(value) == len(fields)
            and all(map(call, fields, value))
        )
    return lambda value: isinstance(value, origin)


def are_results(
    jobs: Sequence[DeviceJob], results: Sequence[list[list[Any]]], axes: Mapping[str, int]
) -> bool:
    """Whether each piece has all its fetches, and the pieces of each differ only on its axis."""
    forms: dict[str, object] = {}
    for job, pieces in zip(jobs, results, strict=True):
        if [*map(len, pieces)] != [len(job.fetches)] * len(job.pieces):
            return False
        for piece in pieces:
            for name, value in zip(job.fetches, piece, strict=True):
                form = _form(value, axes.get(name, 0))
                if forms.setdefault(name, form) != form:
                    return False
    return True


def _form(value: Any, axis: int) -> object:
    if not isinstance(value, np.ndarray):
        return type(value)
    return value.ndim, value.dtype, value.shape[:axis], value.shape[axis + 1 :]
