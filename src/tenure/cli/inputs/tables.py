"""Rows and columns, from CSV or from JSON, that remember where in their file they stood."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Self

from tenure import NodeArg
from tenure.cli.arrays import Array, Unfit, convert, is_tensor, is_text
from tenure.cli.failure import CommandError
from tenure.cli.inputs.names import find


@dataclass(frozen=True)
class Table:
    names: Sequence[str]  # none, without a header
    rows: Mapping[str, Sequence[Any]]  # by their places, such as "line 3"
    remarks: Sequence[str] = ()
    read_number: Callable[[str], Any] | None = None  # if every cell is text

    def keep(self, positions: Sequence[int]) -> Self:
        return replace(
            self,
            names=[self.names[n] for n in positions] if self.names else (),
            rows={place: [row[n] for n in positions] for place, row in self.rows.items()},
        )

    def select(self, columns: Sequence[str]) -> Self:
        """These columns in this order, by name or by number from 1. None means all."""
        return self.keep([*map(self._position, columns)]) if columns else self

    def describe_columns(self) -> str:
        names = [*map(repr, self.names)]
        shown = names if len(names) <= 12 else [*names[:3], "...", names[-1]]
        return f"the column{'s' * (len(names) > 1)} {', '.join(shown)}"

    def to_array(self, port: NodeArg) -> Array:
        """Rows by columns, in the input's type. One column of JSON arrays gives their axes."""
        if not is_tensor(port):
            raise CommandError(f"input {port.name!r} is a {port.type}, so it takes JSON")
        values = [*self.rows.values()] if is_text(port) else self._numbers()
        try:
            array: Array = convert(values, port)
        except Unfit as error:
            row, column, *_ = error.index
            raise self._error_at([*self.rows][row], column, error) from None
        return array[:, 0] if array.ndim > 2 and array.shape[1] == 1 else array

    def _numbers(self) -> list[Sequence[Any]]:
        if self.read_number is None:
            return [*self.rows.values()]
        read = cache(self.read_number)
        values: list[Sequence[Any]] = []
        for place, row in self.rows.items():
            numbers: list[Any] = []
            try:
                numbers.extend(map(read, row))
            except CommandError as error:
                raise self._error_at(place, len(numbers), error) from None
            values.append(numbers)
        return values

    def _error_at(self, place: str, column: int, error: CommandError) -> CommandError:
        name = repr(self.names[column]) if self.names else column + 1
        return CommandError(f"{place}, column {name}: {error}")

    def _position(self, column: str) -> int:
        width = len(next(iter(self.rows.values())))
        if (position := find(column, self.names)) is not None:
            return position
        if column.isdecimal() and 1 <= int(column) <= width:
            return int(column) - 1
        raise CommandError(
            f"there is no column {column!r}, only {[*self.names] or f'1 to {width}'}"
        )
