"""Matches the names of keys and columns to a model's inputs."""

import re
import unicodedata
from collections.abc import Sequence

from tenure import NodeArg
from tenure.cli.failure import CommandError


def plain(name: str) -> str:
    """Drop a name's case and punctuation, since exporters turn "Length (cm)" into "Length__cm_"."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name)).casefold() or name


def find(name: str, names: Sequence[str]) -> int | None:
    """Find a name's position. An exact match wins over one that ignores case and punctuation."""
    found = [n for n, other in enumerate(names) if other == name]
    found = found or [n for n, other in enumerate(names) if plain(other) == plain(name)]
    if len(found) > 1:
        raise CommandError(f"{[names[n] for n in found]} could each be {name!r}. Rename one.")
    return found[0] if found else None


def pair_up(ports: Sequence[NodeArg], names: Sequence[str]) -> dict[int, NodeArg]:
    """Map positions in `names` to the inputs that they name."""
    pairs: dict[int, NodeArg] = {}
    for port in sorted(ports, key=lambda port: port.name not in names):
        if (position := find(port.name, names)) is not None:
            pairs.setdefault(position, port)
    return dict(sorted(pairs.items()))
