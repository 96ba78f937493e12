"""Reads CSV and similar tables, as spreadsheets, pandas, R and NumPy save them."""

import csv
import io
import re
import statistics
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from tenure import NodeArg
from tenure.cli.arrays import is_text
from tenure.cli.failure import CommandError
from tenure.cli.inputs.dialect import NO_HEADER, Dialect
from tenure.cli.inputs.names import plain
from tenure.cli.inputs.numerals import is_word, number_reader
from tenure.cli.inputs.tables import Table

Row: TypeAlias = list[str]
Rows: TypeAlias = dict[int, Row]  # by line

_SAMPLE = 50  # rows that the delimiter is judged by
_EXCELS_HINT = re.compile(r'"?sep=([^"\r\n])"?(?=[\r\n])')
_QUOTED_WORDS = re.compile(r'"[^"\n]*" "')  # as R's `write.table` begins a file
_COMMENT = re.compile(r"#(?![,;|\d]|N/A|[A-Z/0]+[!?])")  # but not a heading, number or Excel error
_INDEX = ("", "Unnamed: 0")  # what pandas and R call a column of row numbers


def read(text: str, suffix: str, ports: Sequence[NodeArg], dialect: Dialect) -> Table:
    known = {plain(name) for name in (*(port.name for port in ports), *dialect.columns)}
    only_text = all(map(is_text, ports))
    everything, delimiter = _split(text, suffix, ports, dialect, known)
    rows = {line: row for line, row in everything.items() if any(row)}
    header = _header(rows, known, only_text) if dialect.header is None else dialect.header
    if header != NO_HEADER and header not in rows:
        raise CommandError(f"line {header} cannot be the header, since no row begins there")
    if header == max(rows):
        raise CommandError(f"there are no rows below its header, on line {header}")
    names = _trimmed(rows.get(header, []))
    width = len(names) or max(len(_trimmed(row)) for row in rows.values())
    # Empty cells are missing values. Only at the end are they what a spreadsheet left behind.
    last = max(rows) if width > 1 else max(n for n, row in everything.items() if row)
    below = {n: row for n, row in everything.items() if n > header}
    body = {n: r for n, r in below.items() if n <= last and (any(r) or len(r) >= min(width, 2))}
    first = min(body)
    gaps = [n for n, row in below.items() if n not in body and (first < n < last or len(row) > 1)]
    if gaps and width == 1 and not only_text:
        raise CommandError(f"line {gaps[0]} is blank. Write NaN for a missing value, or delete it.")
    _check_rows(body, width, header)

    remarks = [f"skipped the lines above the header, on line {header}"] * (header > min(rows))
    remarks += [f"skipped empty rows: {len(gaps)}, the first on line {n}" for n in gaps[:1]]
    # Tabs and semicolons are what spreadsheets use where the decimal mark is a comma.
    read = number_reader(body.values(), dialect.decimal, None if delimiter in ("\t", ";") else ".")
    table = Table(names, {f"line {n}": row for n, row in body.items()}, remarks, read)
    return table.keep(range(1 if width > 1 and names and names[0] in _INDEX else 0, width))


def _split(
    text: str, suffix: str, ports: Sequence[NodeArg], dialect: Dialect, known: set[str]
) -> tuple[Rows, str | None]:
    """Split the text into rows, leaving out comments. Return the delimiter too."""
    only_text, delimiter = all(map(is_text, ports)), dialect.delimiter
    if hint := _EXCELS_HINT.match(text):
        text, delimiter = text[hint.end() :], delimiter or hint[1]
    delimiter = delimiter or (" " if _QUOTED_WORDS.match(text) else None)
    lines = io.StringIO(text, newline="").readlines()
    if suffix == ".txt" and only_text and not (delimiter or dialect.columns) and text.strip():
        first = [*map(plain, re.split("[;|,]", lines[0]))]
        if "\t" not in lines[0] and not (first[1:] and known & {*first}):  # plain sentences
            return {n: [s] if s else [] for n, s in enumerate(map(str.strip, lines), 1)}, None

    comments = {n: line for n, line in enumerate(lines, 1) if _COMMENT.match(line)}
    data = [line for line in lines if line.strip() and line[0] != "#"]
    if any(map(is_text, ports)) or all(map(is_word, data)) or '"' in "".join(data):
        comments = {}  # among text, "#one fan" may be data
    lines = ["" if n in comments else line for n, line in enumerate(lines, 1)]
    delimiter = delimiter or _delimiter(lines, only_text, dialect.decimal)
    rows = {n: row for n, row in _parse(lines, delimiter, strict=True) if n not in comments}
    if not (full := {line: row for line, row in rows.items() if any(row)}):
        raise CommandError("it is empty")
    if comment := comments.get(above := dialect.header or min(full) - 1):  # `np.savetxt`'s header
        [(_, cells)] = _parse([comment.lstrip("# ") or " "], delimiter, strict=False)
        if dialect.header or (known & {*map(plain, cells)} and len(cells) == len(full[above + 1])):
            return {above: cells, **rows}, delimiter
    if _lacks_index_heading(full, lines, delimiter):
        rows[min(full)].insert(0, "")
    return rows, delimiter


def _parse(lines: Sequence[str], delimiter: str, strict: bool) -> Iterator[tuple[int, Row]]:
    """Yield each row, with the line on which it begins."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for row in reader:
            yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise CommandError(f"line {line} is not CSV: {error}. Is a quote left open?") from None


def _delimiter(lines: Sequence[str], only_text: bool, decimal: str | None) -> str:
    """Choose the delimiter that splits most rows. A comma loses ties: it may be a decimal mark."""

    def splits(delimiter: str) -> list[bool]:
        rows = (row for _, row in _parse(lines, delimiter, strict=False) if any(row))
        return [len(row) > 1 for row in islice(rows, _SAMPLE)] or [False]

    candidates = "\t;|" if decimal == "," and '"' not in "".join(lines) else "\t;|,"
    best = max(candidates, key=lambda delimiter: sum(splits(delimiter)))
    if only_text:  # prose has commas too, so a table must have them from its first row on
        return best if splits(best)[0] else "\t"
    return best if any(splits(best)) else " " if splits(" ")[-1] else "|"


def _lacks_index_heading(rows: Rows, lines: Sequence[str], delimiter: str) -> bool:
    """Whether each row has a quoted name or its number before the header's columns, as in R."""
    first, *others = rows.values()
    is_numbered = delimiter != "," and _counts(["0", *(row[0] for row in others)])
    is_labelled = is_numbered or all(lines[n - 1].startswith('"') for n in rows)
    return is_labelled and max(map(len, map(_trimmed, others)), default=0) == len(first) + 1


def _header(rows: Rows, known: set[str], only_text: bool) -> int:
    """Find the header's line. Only rows with empty cells, such as a title, may come before it."""
    width = statistics.median_high(len(_trimmed(row)) for row in rows.values())
    (first_line, first), *below = rows.items()
    if first[0] == "" and _counts(first[1:]) and _counts([row[0] for _, row in below]):
        return first_line  # pandas numbers both columns and rows, unless they have names
    unsure = CommandError(
        f"line {first_line}, {','.join(first)!r:.80}, could be a header or the first row. "
        f"Give --csv header={first_line} or --csv header=no."
    )
    if below and _counts(first):
        raise unsure
    for line, row in rows.items():
        if not is_word(next(filter(None, row))):
            break
        if len(cells := _trimmed(row)) >= width and all(headings := cells[not cells[0] :]):
            is_known = any(plain(cell) in known for cell in headings)
            if not is_known and not all(map(is_word, headings)):
                break
            if not is_known and only_text:
                raise unsure
            return line
    return NO_HEADER


def _counts(cells: Row) -> bool:
    return bool(cells) and cells == [str(n) for n in range(len(cells))]


def _trimmed(row: Row) -> Row:
    """Drop the empty cells at the end of a row."""
    return row[: next((n for n in range(len(row), 0, -1) if row[n - 1]), 0)]


def _check_rows(body: Rows, width: int, header: int) -> None:
    for line, row in body.items():
        if len(row) < width or any(row[width:]):
            model = f"the header, on line {header}," if header else "the longest row"
            raise CommandError(
                f"line {line}, {','.join(row)!r:.80}, has a width of {len(row)}, but {model} has "
                f"{width}. Mend the line, or see --csv header, delimiter and decimal."
            )
    *others, (line, (label, *cells)) = body.items()
    is_total = plain(label) in ("total", "totals", "grandtotal", "sum")
    if is_total and not all(map(is_word, cells)) and all(row[0] != label for _, row in others):
        raise CommandError(f"line {line} begins with {label!r}, so it is no example. Delete it.")
