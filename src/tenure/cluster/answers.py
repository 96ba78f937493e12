"""The form of each method's answer, which the caller checks before it relies on one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tenure.runtime.batches import Job
from tenure.runtime.collectives.instances import Instance
from tenure.runtime.devices import Device
from tenure.runtime.plan import Plan


def is_answer(method: str, answer: Any) -> bool:
    match method, answer:
        case "run", (list(pieces), list(events)):
            return _all(list, pieces) and all(_all(int, e) and len(e) == 4 for e in events)
        case "keep" | "receive" | "collective", (int(), np.dtype(), tuple(shape)):
            return _all(int, shape)
        case "call", list(summaries):
            return all(is_answer("keep", summary) for summary in summaries)
        case "join_group", members:
            return _all(Device, members)
        case (
            ("plan", (Plan(), set()))
            | ("fetch" | "read_weight", np.ndarray())
            | ("clock", int())
            | ("join_instance", Instance())
            | ("load" | "send" | "fail_instance", None)
        ):
            return True
    return False


def are_results(
    jobs: Sequence[Job], results: Sequence[list[list[Any]]], axes: Mapping[str, int]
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


def _all(kind: type, items: Any) -> bool:
    return isinstance(items, tuple | list) and all(isinstance(item, kind) for item in items)
