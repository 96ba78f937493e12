"""What `--csv` settles about a table, where the file itself leaves doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from tenure.cli.failure import CommandError

NO_HEADER = 0
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class Dialect:
    header: int | None = None  # its line, or NO_HEADER
    columns: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"

    @classmethod
    def parse(cls, settings: Sequence[str]) -> Self:
        return cls(**dict(map(_parse, settings)))


def _parse(setting: str) -> tuple[str, Any]:
    key, _, text = setting.partition("=")
    match key, text:
        case "header", "no":
            return key, NO_HEADER
        case "header", _ if text.isdecimal() and int(text) > 0:
            return key, int(text)
        case "columns", _ if text:
            return key, text.split(",")
        case "delimiter", _ if (
            len(text := _DELIMITERS.get(text, text)) == 1 and text not in '"\r\n'
        ):
            return key, text
        case ("decimal", "." | ",") | ("encoding", _) if text:
            return key, text
    raise CommandError(
        "--csv takes header=LINE, header=no, columns=NAME,NAME, delimiter=CHARACTER, "
        f"decimal=. or decimal=, or encoding=NAME, but not {setting!r}"
    )
