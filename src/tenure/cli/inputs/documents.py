"""JSON: plain values, the tables that pandas saves, and the bodies of inference requests."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tenure import NodeArg
from tenure.cli.arrays import is_tensor
from tenure.cli.failure import CommandError
from tenure.cli.inputs.tables import Table

_SPACE = re.compile(r"\s*")


def read(path: Path, ports: Sequence[NodeArg]) -> Any:
    """One value, a dict of several by name, or a table. Integers keep every digit."""
    data = path.read_bytes()
    try:
        values = [*_values(data.decode(json.detect_encoding(data)))]
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos :].partition("\n")[0].strip()
        raise CommandError(
            f"line {error.lineno}, column {error.colno} is not JSON, at "
            f"{repr(rest[:40]) if rest else 'its end'}: {error.msg}"
        ) from None
    except (ValueError, RecursionError) as error:  # bad bytes, or endless digits or brackets
        raise CommandError(f"it cannot be read as JSON: {error}") from None
    if not values:
        raise CommandError("it is empty")
    is_one_record = isinstance(values[0], dict) and path.suffix.lower() != ".json"
    content = values[0] if len(values) == 1 and not is_one_record else values
    # Objects are literal where the model takes maps.
    return _recognise(content, ports) if all(map(is_tensor, ports)) else content


def _values(text: str) -> Iterator[Any]:
    """One, or one on each line, as in JSON Lines."""
    decoder, end = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float), 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        if end and "\n" not in space[0] and "\r" not in space[0]:
            raise json.JSONDecodeError("Extra data", text, space.end())
        value, end = decoder.raw_decode(text, space.end())
        yield value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise CommandError(f"an object has the key {key!r} twice")
    return members


def _float(text: str) -> float:
    if math.isinf(number := float(text)):
        raise CommandError(f"no type can hold {text:.80}")
    return number


def _recognise(content: Any, ports: Sequence[NodeArg]) -> Any:
    names = {port.name for port in ports}
    match content:
        case {"inputs": [{"name": _, "data": _}, *_] as tensors}:  # what `tenure serve` takes
            return _object([*map(_tensor, tensors)])
        case {"instances": inner} if "instances" not in names:  # what TensorFlow Serving takes
            return _recognise(inner, ports)
        case {"inputs": inner} if names.isdisjoint(content):
            return _recognise(inner, ports)
        case {"columns": list(columns), "data": list(rows)} if "columns" not in names:
            return _split([*map(str, columns)], rows)
        case [dict(), *_]:
            return _records({f"record {n}": record for n, record in enumerate(content, 1)})
        case dict() if content and all(isinstance(c, dict) and c for c in content.values()):
            return _labelled(content)
    return content


def _tensor(tensor: Any) -> tuple[str, Any]:
    match tensor:
        case {"name": str(name), "shape": list(shape), "data": data}:
            try:
                return name, np.array(data, object).reshape(shape)
            except (TypeError, ValueError):
                raise CommandError(f"the data of {name!r} do not have its shape {shape}") from None
    raise CommandError(f"an input of a request has a name, a shape and data, unlike {tensor!r:.80}")


def _split(names: Sequence[str], rows: Sequence[Any]) -> Table:
    if not (names and rows):
        raise CommandError("its table is empty")
    for n, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise CommandError(f"row {n}, {row!r:.80}, does not have the columns {names}")
    return Table(names, {f"row {n}": row for n, row in enumerate(rows, 1)})


def _labelled(outer: Mapping[str, Mapping[str, Any]]) -> Table:
    """Columns of labelled rows, unless it is the outer keys that look like row numbers."""
    labels = dict.fromkeys(label for inner in outer.values() for label in inner)
    rows = outer
    if all(map(str.isdecimal, labels)) or not all(map(str.isdecimal, outer)):
        rows = {row: {name: cells.get(row) for name, cells in outer.items()} for row in labels}
    return _records({f"row {label!r}": row for label, row in rows.items()})


def _records(records: Mapping[str, Any]) -> Table:
    """The columns are the keys of all records. A key that a record lacks is a missing value."""
    for place, record in records.items():
        if not isinstance(record, dict):
            raise CommandError(f"{place}, {record!r:.80}, is not an object, as the first one is")
    if not (names := [*dict.fromkeys(key for record in records.values() for key in record)]):
        raise CommandError("its records are empty")
    return Table(names, {place: [*map(record.get, names)] for place, record in records.items()})
