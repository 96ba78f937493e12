"""The feeds that the user's files give: which value is for which input, in its type and shape."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tenure import NodeArg
from tenure.cli.arrays import Feeds, Unfit, convert, describe, is_tensor
from tenure.cli.failure import CommandError
from tenure.cli.inputs import archives, delimited, documents
from tenure.cli.inputs.dialect import Dialect
from tenure.cli.inputs.names import pair_up
from tenure.cli.inputs.shapes import fit_array, fit_table, takes_a_column
from tenure.cli.inputs.tables import Table


class Reader:
    """Gathers `feeds` from one file after another. Whatever it assumes goes into `remarks`."""

    def __init__(self, required: Sequence[NodeArg], optional: Sequence[NodeArg], dialect: Dialect):
        self._required, self._dialect = required, dialect
        self._ports = {port.name: port for port in (*required, *optional)}
        self.feeds: Feeds = {}
        self.remarks: list[str] = []
        self.unused: list[str] = []  # names of values and columns that are no input's
        self.has_columns = False  # whether a table gave inputs by name

    def read(self, argument: str) -> None:
        """`argument` is FILE or NAME=FILE."""
        name, equals, file = argument.partition("=")
        if not equals or Path(argument).is_file():
            file, ports = argument, [*self._ports.values()]
            only = self._required[0] if len(self._required) == 1 else None
        elif name in self._ports:
            ports = [only := self._ports[name]]
        else:
            names = [port.name for port in self._required]
            raise CommandError(f"the model has no input {name!r}. Its inputs are {names}.")
        try:
            self._take(self._load(Path(file).expanduser(), ports), ports, only, file != argument)
        except OSError as error:
            raise CommandError(f"{file!r} cannot be read: {error.strerror or error}") from None
        except CommandError as error:
            raise CommandError(f"{file!r}: {error}") from None

    def _load(self, path: Path, ports: Sequence[NodeArg]) -> Any:
        """One value, a dict of several by name, or a table."""
        match path.suffix.lower():
            case ".npy" | ".npz":
                return archives.read(path)
            case ".json" | ".jsonl" | ".ndjson":
                return documents.read(path, ports)
            case ".csv" | ".tsv" | ".txt":
                return delimited.read(path, ports, self._dialect)
        raise CommandError("an input is a .npy, .npz, .json, .jsonl, .csv, .tsv or .txt file")

    def _take(
        self, content: Any, ports: Sequence[NodeArg], only: NodeArg | None, is_named: bool
    ) -> None:
        """`only` is the input that a value without a name is for."""
        if isinstance(content, Table):
            self._take_table(content.select(self._dialect.columns), ports, only)
        elif only and (not isinstance(content, dict) or (is_named and "map(" in only.type)):
            self._take_value(only, content)
        elif not isinstance(content, dict):
            raise self._unaddressed()
        elif only and is_named and len(content) == 1:
            self._take_value(only, *content.values())
        elif pairs := pair_up(ports, [*content]):
            values = [*content.values()]
            for position, port in pairs.items():
                self._take_value(port, values[position])
            if not is_named:
                self.unused += [name for n, name in enumerate(content) if n not in pairs]
        else:
            wanted = [only.name] if only else [port.name for port in self._required]
            raise CommandError(f"it holds {[*content]}, but nothing for the inputs {wanted}")

    def _take_value(self, port: NodeArg, given: Any) -> None:
        try:
            value = convert(given, port)
        except Unfit as error:
            raise CommandError(f"{error}{f' at {[*error.index]}' if error.index else ''}") from None
        if is_tensor(port):
            if (shape := fit_array(value.shape, port)) != value.shape:
                self.remarks.append(f"read {port.name} with the shape {[*shape]}")
            if not isinstance(given, np.ndarray):
                self._remark_on_gaps(port, value)
            value = value.reshape(shape)
        self._add(port, value)

    def _take_table(self, table: Table, ports: Sequence[NodeArg], only: NodeArg | None) -> None:
        """A column for each input that the header names, or else all of them for one input."""
        self.remarks += table.remarks
        pairs = pair_up(ports, table.names)
        if pairs and not (only and not takes_a_column(only)):
            parts = [(port, table.keep([position])) for position, port in pairs.items()]
            self.has_columns = True
            self.unused += [name for n, name in enumerate(table.names) if n not in pairs]
        elif only:
            parts = [(only, table)]
        else:
            raise self._unaddressed()
        for port, part in parts:
            array = part.to_array(port)
            array = array.reshape(fit_table(array.shape, port))
            origin = f" from {part.describe_columns()}" if part.names else ""
            self.remarks.append(f"read {port.name}: {describe(array)}{origin}")
            self._remark_on_gaps(port, array)
            self._add(port, array)

    def _remark_on_gaps(self, port: NodeArg, array: Any) -> None:
        if array.dtype != object and (count := np.count_nonzero(array != array)):
            self.remarks.append(f"{port.name} has missing values, which are fed as NaN: {count}")

    def _add(self, port: NodeArg, value: Any) -> None:
        if port.name in self.feeds:
            raise CommandError(f"input {port.name!r} is given twice")
        self.feeds[port.name] = value

    def _unaddressed(self) -> CommandError:
        return CommandError(
            "it does not say which input it holds. Write --input NAME=FILE, "
            f"where NAME is one of {[port.name for port in self._required]}."
        )
