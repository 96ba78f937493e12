"""Which models a folder holds, and whether their files have changed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

Stamp: TypeAlias = frozenset[tuple[str, int, int, int, int]]

_VERSION = re.compile(r"0|[1-9][0-9]{0,17}")


class Key(NamedTuple):
    name: str
    version: int


class Files(NamedTuple):
    """A model's file, and the state of it and of its external data."""

    model: Path
    stamp: Stamp


def is_name(name: str) -> bool:
    return name.isprintable() and not name.startswith(".") and not {"/", "\\"} & set(name)


class Layout:
    """`root` is one file, or a folder of NAME.onnx and NAME/VERSION/model.onnx."""

    def __init__(self, root: Path) -> None:
        self.is_folder = root.is_dir()
        self.folder = root if self.is_folder else root.parent
        self._root = root

    def scan(self) -> dict[Key, Files]:
        """Raises OSError if the folder itself cannot be listed."""
        entries = [*self.folder.iterdir()]
        if not self.is_folder:
            return dict(_loose(self._root, entries))
        found: dict[Key, Files] = {}
        for entry in entries:
            if entry.suffix.lower() == ".onnx":
                found.update(_loose(entry, entries))
        for entry in entries:
            with suppress(OSError):  # it is no folder, or has just gone
                found.update(_versions(entry))
        return {key: files for key, files in found.items() if is_name(key.name)}


def _loose(model: Path, neighbours: Iterable[Path]) -> Iterator[tuple[Key, Files]]:
    prefixes = tuple(f"{name}{joint}data" for name in (model.name, model.stem) for joint in "._")
    data = [p for p in neighbours if p.name.startswith(prefixes) and p.suffix.lower() != ".onnx"]
    with suppress(OSError):
        if model.is_file():
            yield Key(model.stem, 1), Files(model, _stamp([model, *data]))


def _versions(folder: Path) -> Iterator[tuple[Key, Files]]:
    for version in folder.iterdir():
        if _VERSION.fullmatch(version.name) and (model := version / "model.onnx").is_file():
            yield Key(folder.name, int(version.name)), Files(model, _stamp(version.rglob("[!.]*")))


def _stamp(paths: Iterable[Path]) -> Stamp:
    marks = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            marks.add(
                (str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
    return frozenset(marks)
