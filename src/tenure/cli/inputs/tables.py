"""Tables from CSV or JSON, and their conversion to arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tenure import NodeArg
from tenure.cli.arrays import Array, Unfit, convert, is_tensor, is_text
from tenure.cli.failure import CommandError
from tenure.cli.inputs.names import find


@dataclass(frozen=True)
class Table:
    """Rows and columns, with each row's place in its file for error messages."""

    names: Sequence[str]  # empty if there is no header
    rows: Mapping[str, Sequence[Any]]  # by their places, such as "line 3"
    remarks: Sequence[str] = ()
    read_number: Callable[[str], Any] | None = None  # parses cells, if all of them are text

    def keep(self, positions: Sequence[int]) -> Self:
        rows = {place: [row[n] for n in positions] for place, row in self.rows.items()}
        return replace(self, names=self.names and [self.names[n] for n in positions], rows=rows)

    def select(self, columns: Sequence[str]) -> Self:
        """Select columns in this order, by name or by number from 1. An empty list selects all."""
        return self.keep([*map(self._position, columns)]) if columns else self

    def to_array(self, port: NodeArg) -> Array:
        """Convert to rows by columns, in the input's type. One column of arrays keeps its axes."""
        if not is_tensor(port):
            raise CommandError(f"input {port.name!r} is a {port.type}, so it takes JSON")
        values = [row if is_text(port) else self._numbers(n, row) for n, row in self.rows.items()]
        try:
            array: Array = convert(values, port)
        except Unfit as error:
            row, column, *_ = error.index
            raise self._error_at([*self.rows][row], column, error) from None
        return array[:, 0] if array.ndim > 2 and array.shape[1] == 1 else array

    def _numbers(self, place: str, row: Sequence[Any]) -> Sequence[Any]:
        numbers: list[Any] = []
        try:
            numbers.extend(map(self.read_number, row) if self.read_number else row)
        except CommandError as error:
            raise self._error_at(place, len(numbers), error) from None
        return numbers

    def _error_at(self, place: str, column: int, error: CommandError) -> CommandError:
        name = repr(self.names[column]) if self.names else column + 1
        return CommandError(f"{place}, column {name}: {error}")

    def _position(self, column: str) -> int:
        width = len(next(iter(self.rows.values())))
        position = find(column, self.names)
        if position is not None or (column.isdecimal() and 1 <= int(column) <= width):
            return int(column) - 1 if position is None else position
        present = [*self.names] or f"1 to {width}"
        raise CommandError(f"there is no column {column!r}, only {present}")
