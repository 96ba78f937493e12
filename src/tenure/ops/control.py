"""Control flow. A body is a function from a list of values to a list of values."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import BOOL, INT64, Array
from tenure.ops.arguments import check_rank, resolve_axis
from tenure.ops.registry import reference

Body: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]


@reference("If")
def if_(condition: Array, *, then_branch: Body, else_branch: Body) -> tuple[Any, ...]:
    return tuple((then_branch if _only(condition, "condition") else else_branch)(()))


@reference("Loop")
def loop(
    trips: Array | None = None,
    condition: Array | None = None,
    *carried: Any,
    body: Body,
    blanks: Sequence[Array],
    ranks: tuple[int, int] = (0, 0),
) -> tuple[Any, ...]:
    """Run `body` until the trip count or the condition ends the loop."""
    # `blanks` are the scan outputs of zero iterations, and `ranks` those of the first body inputs.
    onward = condition is None or _only(condition, "condition")
    true = np.ones((1,) * ranks[1], BOOL)
    scanned = _Stacks(blanks)
    for number in itertools.count() if trips is None else range(_only(trips, "trip count")):
        if not onward:
            break
        again, *results = body((np.full((1,) * ranks[0], number, INT64), true, *carried))
        onward = _only(again, "body's condition")
        scanned.append(results[len(carried) :])
        carried = tuple(results[: len(carried)])
    return *carried, *scanned.stacked()


@reference("Scan", since=9)
def scan(
    *values: Array,
    body: Body,
    blanks: Sequence[Array],
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    def each(name: str, listed: Sequence[int], count: int) -> Sequence[int]:
        if listed and len(listed) != count:
            raise ValueError(f"{name} has {len(listed)} entries for {count} values")
        return listed or (0,) * count

    states, inputs = values[:-num_scan_inputs], values[-num_scan_inputs:]
    axes = each("scan_input_axes", scan_input_axes, len(inputs))
    backwards = each("scan_input_directions", scan_input_directions, len(inputs))
    series = [
        np.moveaxis(x, resolve_axis(axis, x.ndim), 0)[:: -1 if back else 1]
        for x, axis, back in zip(inputs, axes, backwards, strict=True)
    ]
    if len({len(x) for x in series}) > 1:
        raise ValueError(f"its scan inputs differ in length: {[len(x) for x in series]}")
    scanned = _Stacks(blanks)
    for number in range(len(series[0])):
        results = body((*states, *(x[number, ...] for x in series)))
        scanned.append(results[len(states) :])
        states = tuple(results[: len(states)])
    axes = each("scan_output_axes", scan_output_axes, len(blanks))
    backwards = each("scan_output_directions", scan_output_directions, len(blanks))
    return *states, *(
        np.moveaxis(y[:: -1 if back else 1], 0, resolve_axis(axis, y.ndim))
        for y, axis, back in zip(scanned.stacked(), axes, backwards, strict=True)
    )


@reference("Scan", since=8)
def scan_batches(
    lengths: Array | None,
    *values: Array,
    body: Body,
    blanks: Sequence[Array],
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Array, ...]:
    """Scan in opset 8, where every value has a batch axis, and each sequence its own length."""
    states, inputs = values[:-num_scan_inputs], values[-num_scan_inputs:]
    check_rank("a scan input", inputs[0], at_least=2)
    batch, longest = inputs[0].shape[:2]
    if any(value.shape[:1] != (batch,) for value in values):
        raise ValueError(f"its states and scan inputs must all have a batch of {batch}")
    counts = [longest] * batch if lengths is None else lengths.tolist()
    if len(counts) != batch or not all(0 < count <= longest for count in counts):
        raise ValueError(f"sequence_lens must hold {batch} lengths from 1 to {longest}")
    entries = _Stacks([*states, *(blank[None][:0] for blank in blanks)])
    for entry, count in enumerate(counts):
        results = scan(
            *(state[entry, ...] for state in states),
            *(x[entry, :count] for x in inputs),
            body=body,
            blanks=blanks,
            num_scan_inputs=num_scan_inputs,
            scan_input_directions=directions,
        )
        padded = [
            np.pad(y, [(0, longest - count)] + [(0, 0)] * (y.ndim - 1))
            for y in results[len(states) :]
        ]
        entries.append([*results[: len(states)], *padded])
    return tuple(entries.stacked())


@reference("SequenceMap", since=17)
def sequence_map(*values: list[Array] | Array, body: Body, num_outputs: int) -> tuple[Any, ...]:
    if len(lengths := {len(x) for x in values if isinstance(x, list)}) != 1:
        raise ValueError(f"its sequences differ in length: {sorted(lengths)}")
    rows = [
        body([x[number] if isinstance(x, list) else x for x in values])
        for number in range(lengths.pop())
    ]
    return tuple([row[column] for row in rows] for column in range(num_outputs))


def _only(tensor: Array, role: str) -> Any:
    if tensor.size != 1:
        raise ValueError(f"its {role} must have one element, but has shape {tensor.shape}")
    return tensor.item()


class _Stacks:
    """The values that the iterations so far have given for each scan output."""

    def __init__(self, blanks: Sequence[Array]) -> None:
        self._blanks = blanks
        self._columns: list[list[Array]] = [[] for _ in blanks]

    def append(self, row: Sequence[Array]) -> None:
        for column, entry in zip(self._columns, row, strict=True):
            if column and entry.shape != column[0].shape:
                raise ValueError(
                    f"a scan output changed its shape from {column[0].shape} to {entry.shape}"
                )
            afford((len(column) + 1, *entry.shape), entry.dtype)
            column.append(entry)

    def stacked(self) -> list[Array]:
        pairs = zip(self._columns, self._blanks, strict=True)
        return [np.stack(column) if column else blank for column, blank in pairs]
