"""Numbers as spreadsheets write them, with either decimal mark."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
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
_GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_MINUS = "\N{MINUS SIGN}"


class _Spelling:
    def __init__(self, mark: str, thousands: str) -> None:
        point, between = re.escape(mark), thousands + _GAPS
        grouped = rf"[1-9]\d{{0,2}}([{between}])\d{{3}}(?:\1\d{{3}})*(?:{point}\d*)?"
        plain = rf"(?:\d+(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?"
        self._form = re.compile(rf"[-+{_MINUS}]?(?:{plain}|{grouped})")
        self._to_python = str.maketrans(mark + _MINUS, ".-", between)

    def read(self, text: str) -> Number | None:
        if not self._form.fullmatch(text):
            return None
        text = text.translate(self._to_python)
        if math.isinf(number := float(text)):
            return None
        return int(text) if text.lstrip("+-").isdecimal() and len(text) < 400 else number


_SPELLINGS = {".": _Spelling(".", ","), ",": _Spelling(",", ".")}


def is_word(text: str) -> bool:
    """Whether a cell is neither a number nor a botched one, and so might be a heading."""
    return text.lower() not in _WORDS and not re.match(r"\W*\d|#[A-Z/0]+[!?]", text)


class Numerals:
    """Reads the cells of one file. 1,234 means what the file's other numbers show it to mean."""

    def __init__(self, rows: Iterable[Sequence[str]], decimal: str | None, likely: str | None):
        self._rows, self._likely = rows, likely
        self._marks: Collection[str] = decimal or _SPELLINGS
        self._shown: set[str] | None = None

    def read(self, text: str) -> Number | None:
        """None for a missing value."""
        readings = self._readings(text)
        if len(values := {*readings.values()}) == 1:
            return values.pop()
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if not readings:
            raise CommandError(
                f"{text!r:.80} is not a number. Correct it; or, if it is no data, "
                "give --csv header=LINE or choose with --csv columns=NAME,NAME."
            )
        if len(shown := self._marks_shown()) == 1:
            return readings[min(shown)]
        if not shown and self._likely and self._likely in text:
            return readings[self._likely]
        raise CommandError(
            f"{text!r} could be {readings['.']} or {readings[',']}. "
            "Give the file's decimal mark, with --csv decimal=. or --csv decimal=,"
        )

    def _readings(self, text: str) -> dict[str, Number]:
        return {m: n for m in self._marks if (n := _SPELLINGS[m].read(text)) is not None}

    def _marks_shown(self) -> set[str]:
        """The marks of the numbers that can be read in one way only."""
        if self._shown is None:
            readings = (self._readings(text) for row in self._rows for text in row)
            self._shown = {min(reading) for reading in readings if len(reading) == 1}
        return self._shown
