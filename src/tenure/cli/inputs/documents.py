"""Reads JSON: plain values, the tables that pandas saves, and the bodies of inference requests."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tenure import NodeArg
from tenure.cli.arrays import is_tensor
from tenure.cli.failure import CommandError
from tenure.cli.inputs.dialect import Dialect
from tenure.cli.inputs.names import pair_up, plain
from tenure.cli.inputs.shapes import takes_columns
from tenure.cli.inputs.tables import Table


def read(text: str, suffix: str, ports: Sequence[NodeArg], dialect: Dialect) -> Any:
    """Parse JSON as one value, a dict of several by name, or a table. Integers keep every digit."""
    try:
        values = [*_values(text)]
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos :].partition("\n")[0].strip()
        place = f"line {error.lineno}, column {error.colno}"
        found = repr(rest[:40]) if rest else "its end"
        raise CommandError(f"{place} is not JSON, at {found}: {error.msg}") from None
    except (ValueError, RecursionError) as error:  # endless digits or brackets
        raise CommandError(f"it cannot be read as JSON: {error}") from None
    if not values:
        raise CommandError("it is empty")
    is_one_record = isinstance(values[0], dict) and suffix != ".json"
    content = values[0] if len(values) == 1 and not is_one_record else values
    # Objects are literal where the model takes maps.
    return _recognise(content, ports, dialect) if all(map(is_tensor, ports)) else content


def _values(text: str) -> Iterator[Any]:
    """Yield the text's one value, or the value on each line, as in JSON Lines."""
    decoder, end = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float), 0
    while (space := re.compile(r"\s*").match(text, end)) and space.end() < len(text):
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


def _recognise(content: Any, ports: Sequence[NodeArg], dialect: Dialect) -> Any:
    names = {port.name for port in ports}
    match content:
        case {"inputs": [{"name": _, "data": _}, *_] as tensors}:  # what `tenure serve` takes
            return _object([*map(_tensor, tensors)])
        case {"instances": inner} | {"inputs": inner} if names.isdisjoint(content):
            return _recognise(inner, ports, dialect)  # what TensorFlow Serving takes
        case {"columns": list(columns), "data": list(rows)} if "columns" not in names:
            return _split([*map(str, columns)], rows)
        case {"schema": {"fields": _} as schema, "data": list(rows)}:
            table, index = _records(dict(enumerate(rows, 1))), schema.get("primaryKey")
            unused = [c for c in index if c not in [*names]] if isinstance(index, list) else []
            return table.keep([n for n, name in enumerate(table.names) if name not in unused])
        case [dict(), *_]:
            return _records(dict(enumerate(content, 1)))
        case dict() if content and all(isinstance(c, dict) and c for c in content.values()):
            return _labelled(content, ports, dialect)
        case dict() if dialect.columns or any(takes_columns(p, len(content)) for p in ports):
            shape, *others = {np.array(c, object).shape for c in content.values()} or [()]
            is_flat = not others and len(shape) < 2 and len(content) > len(ports) == 1
            if is_flat or not pair_up(ports, [*content]):  # or else it has inputs by name
                if shape and not others:
                    return _split([*content], [*map(list, zip(*content.values(), strict=True))])
                return _records({1: content})
    return content


def _tensor(tensor: Any) -> tuple[str, Any]:
    with suppress(TypeError, ValueError, KeyError):
        return str(tensor["name"]), np.array(tensor["data"], object).reshape([*tensor["shape"]])
    raise CommandError(
        f"an input has a name, a shape and data of that shape, unlike {tensor!r:.80}"
    )


def _split(names: Sequence[str], rows: Sequence[Any]) -> Table:
    if not (names and rows):
        raise CommandError("its table is empty")
    for n, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise CommandError(f"row {n}, {row!r:.80}, does not have the columns {names}")
    return Table(names, {f"row {n}": row for n, row in enumerate(rows, 1)})


def _labelled(outer: Mapping[str, Any], ports: Sequence[NodeArg], dialect: Dialect) -> Table:
    """Build a table from nested objects. Either the outer or the inner keys are its columns."""
    inner = dict.fromkeys(label for cells in outer.values() for label in cells)
    known = {plain(name) for name in (*(port.name for port in ports), *dialect.columns)}

    def signs_of_columns(keys: Mapping[str, Any]) -> tuple[bool, ...]:
        words = {plain(key) for key in keys if not key.isdecimal()}
        fits = not dialect.columns and any(takes_columns(port, len(keys)) for port in ports)
        return bool(words & known), bool(words), fits

    lead, rival = signs_of_columns(outer), signs_of_columns(inner)
    if lead == rival and not dialect.orient and len(outer) * len(inner) > 1:
        advice = "Give --csv orient=columns or --csv orient=index, as it was given to pandas."
        raise CommandError(f"its keys {[*outer]!r:.80} could be columns or rows. {advice}")
    if dialect.orient == "index" or (not dialect.orient and lead < rival):
        return _records(outer)
    return _records({row: {name: cells.get(row) for name, cells in outer.items()} for row in inner})


def _records(labelled: Mapping[Any, Any]) -> Table:
    """Build a table whose columns are the keys of all records. An absent key is a missing value."""
    records = {f"record {label!r}": record for label, record in labelled.items()}
    for place, record in records.items():
        if not isinstance(record, dict):
            raise CommandError(f"{place}, {record!r:.80}, is not an object")
    if not (names := [*dict.fromkeys(key for record in records.values() for key in record)]):
        raise CommandError("its records are empty")
    return Table(names, {place: [*map(record.get, names)] for place, record in records.items()})
