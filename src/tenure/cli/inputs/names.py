"""Which key or column is meant for which input."""

import re
import unicodedata
from collections.abc import Sequence

from tenure import NodeArg
from tenure.cli.failure import CommandError


def plain(name: str) -> str:
    """Without case and punctuation: exporters turn "Length (cm)" into "Length__cm_"."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold() or name


def find(name: str, names: Sequence[str]) -> int | None:
    """Its position. A name that is spelled exactly wins over those that are spelled alike."""
    found = [n for n, other in enumerate(names) if other == name]
    found = found or [n for n, other in enumerate(names) if plain(other) == plain(name)]
    if len(found) > 1:
        raise CommandError(f"{[names[n] for n in found]} could each be {name!r}. Rename one.")
    return found[0] if found else None


def pair_up(ports: Sequence[NodeArg], names: Sequence[str]) -> dict[int, NodeArg]:
    """The inputs that are among `names`, by their positions there."""
    pairs: dict[int, NodeArg] = {}
    for port in sorted(ports, key=lambda port: port.name not in names):
        if (position := find(port.name, names)) is not None:
            pairs.setdefault(position, port)
    return dict(sorted(pairs.items()))
