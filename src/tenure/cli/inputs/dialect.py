"""Parses `--csv`, which says how to read a table where the file leaves doubt."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tenure.cli.failure import CommandError

NO_HEADER = 0
_WORDS = {"header=no": NO_HEADER, "delimiter=space": " ", "delimiter=tab": "\t"}
_SETTING = re.compile(
    r'header=(no|0*[1-9]\d*)|(columns|encoding)=.+|delimiter=([^"\r\n]|tab|space)'
    r"|decimal=[.,]|orient=(columns|index)"
)


class Dialect(NamedTuple):
    """The settings of `--csv`. Those that are None are inferred from the file."""

    header: int | None = None  # the header's line, or NO_HEADER
    columns: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    orient: str | None = None  # pandas' word for what the outer keys of a JSON table are

    @classmethod
    def parse(cls, settings: Sequence[str]) -> "Dialect":
        return cls(**dict(_parse(setting.replace("=\\t", "=tab")) for setting in settings))


def _parse(setting: str) -> tuple[str, Any]:
    if not _SETTING.fullmatch(setting):
        raise CommandError(
            "--csv takes header=LINE or no, columns=NAME,NAME, delimiter=CHARACTER, decimal=. or "
            f"decimal=, encoding=NAME, and orient=columns or index, but not {setting!r}"
        )
    key, _, text = setting.partition("=")
    value: Any = _WORDS.get(setting, text)
    return key, int(value) if key == "header" else text.split(",") if key == "columns" else value
