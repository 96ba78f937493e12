"""Parses numbers as spreadsheets write them, with either decimal mark."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import TypeAlias

from tenure.cli.failure import CommandError

Number: TypeAlias = int | float

_WORDS: dict[str, Number | None] = {
    **dict.fromkeys(["", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"]),
    **dict.fromkeys(["inf", "+inf", "infinity"], math.inf),
    **dict.fromkeys(["-inf", "-infinity"], -math.inf),
    "true": True,
    "false": False,
}
_GROUP_SEPARATORS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"


def _parser(mark: str, thousands: str) -> Callable[[str], Number | None]:
    point, between = re.escape(mark), thousands + _GROUP_SEPARATORS
    grouped = rf"[1-9]\d{{0,2}}([{between}])\d{{3}}(?:\1\d{{3}})*(?:{point}\d*)?"
    plain = rf"(?:\d+(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
    form = re.compile(rf"[-+\N{{MINUS SIGN}}]?(?:{plain}|{grouped})")
    to_python = str.maketrans(mark + "\N{MINUS SIGN}", ".-", between)

    def read(text: str) -> Number | None:
        if not form.fullmatch(text) or math.isinf(float(text := text.translate(to_python))):
            return None
        return int(text) if text.lstrip("+-").isdecimal() and len(text) < 400 else float(text)

    return read


_PARSERS = {".": _parser(".", ","), ",": _parser(",", ".")}


def is_word(text: str) -> bool:
    """Whether a cell is neither a number nor a botched one, and so might be a heading."""
    return text.lower() not in _WORDS and not re.match(r"\W*\d|#[A-Z/0]+[!?]", text)


def number_reader(
    rows: Iterable[Sequence[str]], decimal: str | None, likely: str | None
) -> Callable[[str], Number | None]:
    """Build a parser for one file's cells. The file's other numbers decide what 1,234 means."""

    def readings(text: str) -> dict[str, Number]:
        return {m: n for m in decimal or _PARSERS if (n := _PARSERS[m](text)) is not None}

    @cache
    def marks_shown() -> set[str]:  # the decimal marks of the unambiguous numbers
        return {min(found) for row in rows for found in map(readings, row) if len(found) == 1}

    def read(text: str) -> Number | None:  # None for a missing value
        if len(values := {*(found := readings(text)).values()}) == 1:
            return values.pop()
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if not found:
            raise CommandError(
                f"{text!r:.80} is not a number. Correct it; or, if it is no data, "
                "give --csv header=LINE or choose with --csv columns=NAME,NAME."
            )
        if len(shown := marks_shown() or {likely or ""} & {*text}) == 1:
            return found[min(shown)]
        raise CommandError(
            f"{text!r} could be {found['.']} or {found[',']}. "
            "Give the file's decimal mark, with --csv decimal=. or --csv decimal=,"
        )

    return cache(read)
