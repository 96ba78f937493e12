"""CSV and its kin, as spreadsheets, pandas and NumPy save them."""

import csv
import io
import re
import statistics
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from tenure import NodeArg
from tenure.cli.arrays import is_text
from tenure.cli.failure import CommandError
from tenure.cli.inputs.dialect import NO_HEADER, Dialect
from tenure.cli.inputs.names import plain
from tenure.cli.inputs.numerals import Numerals, is_word
from tenure.cli.inputs.tables import Table

Row: TypeAlias = list[str]
Rows: TypeAlias = dict[int, Row]  # by line

_SAMPLE = 50  # rows that the delimiter is judged by
_EXCELS_HINT = re.compile(r'"?sep=([^"\r\n])"?(?=[\r\n])')
_INDEX = ("", "Unnamed: 0")  # what pandas and R call a column of row numbers


def read(path: Path, ports: Sequence[NodeArg], dialect: Dialect) -> Table:
    text, only_text = _decode(path.read_bytes(), dialect.encoding), all(map(is_text, ports))
    delimiter = dialect.delimiter
    if hint := _EXCELS_HINT.match(text):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or _delimiter(text, only_text, dialect.decimal)
    everything = dict(_parse(text, delimiter, strict=True))
    if not (rows := {line: row for line, row in everything.items() if any(row)}):
        raise CommandError("it is empty")

    known = {plain(name) for name in (*(port.name for port in ports), *dialect.columns)}
    header = _header(rows, known, only_text) if dialect.header is None else dialect.header
    if header != NO_HEADER and header not in rows:
        raise CommandError(f"line {header} cannot be the header, since no row begins there")
    names = _trimmed(rows.get(header, []))
    body = {line: row for line, row in rows.items() if line > header}
    if not body:
        raise CommandError(f"there are no rows below its header, on line {header}")
    width = len(names) or max(len(_trimmed(row)) for row in body.values())
    first, last = min(body), max(body)
    if width == 1:  # where pandas writes a missing value as ""
        body = {n: r for n, r in everything.items() if header < n and (any(r) or r == [""])}
    _check_widths(body, width, header)
    _refuse_totals(body)

    remarks = [f"skipped the lines above the header, on line {header}"] * (header > min(rows))
    if gaps := [line for line in everything if first < line < last and line not in body]:
        remarks.append(f"skipped empty rows: {len(gaps)}, the first on line {gaps[0]}")
    # Tabs and semicolons are what spreadsheets use where the decimal mark is a comma.
    numerals = Numerals(body.values(), dialect.decimal, None if delimiter in "\t;" else ".")
    table = Table(names, {f"line {n}": row for n, row in body.items()}, remarks, numerals.read)
    return table.keep(range(1 if width > 1 and names and names[0] in _INDEX else 0, width))


def _decode(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except LookupError:
        raise CommandError(f"there is no encoding {encoding!r}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CommandError(
            f"line {line} is not {encoding}, at the byte {data[error.start]:#x}. Save it as UTF-8, "
            "or give its encoding, such as --csv encoding=cp1252 or --csv encoding=utf-16."
        ) from None


def _parse(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, Row]]:
    """Each row, and the line on which it begins."""
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            if not (delimiter == " " and row[:1] == ["#"]):  # a comment of `np.savetxt`
                yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise CommandError(f"line {line} is not CSV: {error}. Is a quote left open?") from None


def _delimiter(text: str, only_text: bool, decimal: str | None) -> str:
    """The one that splits most rows. A comma loses a tie, since it may be the decimal mark."""

    def splits(delimiter: str) -> list[bool]:
        rows = (row for _, row in _parse(text, delimiter, strict=False) if any(row))
        return [len(row) > 1 for row in islice(rows, _SAMPLE)] or [False]

    candidates = "\t;|" if decimal == "," and '"' not in text else "\t;|,"
    best = max(candidates, key=lambda delimiter: sum(splits(delimiter)))
    if only_text:  # prose has commas too, so a table must have them from its first row on
        return best if splits(best)[0] else "\t"
    if any(splits(best)):
        return best
    return " " if splits(" ")[-1] else "|"


def _header(rows: Rows, known: Collection[str], only_text: bool) -> int:
    """Its line. Only rows with empty cells, such as a title, may come before it."""
    width = statistics.median_high(len(_trimmed(row)) for row in rows.values())
    below = [*rows.values()][1:]
    first_line, first = next(iter(rows.items()))
    if first[0] == "" and _counts(first[1:]) and _counts([row[0] for row in below]):
        return first_line  # pandas numbers both columns and rows, unless they have names
    if below and _counts(first):
        raise _unsure(first_line, first)
    for line, row in rows.items():
        cells = _trimmed(row)
        headings = cells[1:] if cells[0] == "" else cells
        if not is_word(next(filter(None, cells))):
            break
        if len(cells) >= width and all(headings):
            if any(plain(cell) in known for cell in headings):
                return line
            if not all(map(is_word, headings)):
                break
            if only_text:
                raise _unsure(first_line, first)
            return line
    return NO_HEADER


def _counts(cells: Row) -> bool:
    return bool(cells) and cells == [str(n) for n in range(len(cells))]


def _unsure(line: int, row: Row) -> CommandError:
    return CommandError(
        f"line {line}, {','.join(row)!r:.80}, could be a header or the first row. "
        f"Give --csv header={line} or --csv header=no."
    )


def _trimmed(row: Row) -> Row:
    """Without the empty cells at its end."""
    end = len(row)
    while end and not row[end - 1]:
        end -= 1
    return row[:end]


def _check_widths(body: Rows, width: int, header: int) -> None:
    for line, row in body.items():
        if len(row) < width or any(row[width:]):
            model = f"the header, on line {header}," if header else "the longest row"
            raise CommandError(
                f"line {line}, {','.join(row)!r:.80}, has a width of {len(row)}, but {model} has "
                f"{width}. Mend the line, or see --csv header, delimiter and decimal."
            )


def _refuse_totals(body: Rows) -> None:
    *others, (line, (label, *cells)) = body.items()
    if (
        plain(label) in ("total", "totals", "grandtotal", "sum")
        and not all(map(is_word, cells))
        and all(row[0] != label for _, row in others)
    ):
        raise CommandError(f"line {line} begins with {label!r}, so it is no example. Delete it.")
