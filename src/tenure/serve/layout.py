"""Which models a folder holds, and whether their files have changed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

Stamp: TypeAlias = frozenset[tuple[str, int, int, int, int]]

_VERSION = re.compile(r"0|[1-9][0-9]{0,17}")
_DEEPEST_DATA = 8  # levels of a version's folder that are watched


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
        data = _data_among(entries)
        loose = filter(_is_onnx, entries) if self.is_folder else [self._root]
        found = {Key(model.stem, 1): _loose(model, data) for model in loose}
        for entry in entries if self.is_folder else ():
            with suppress(OSError):  # it is no folder, or has just gone
                found.update(_versions(entry))
        return {key: files for key, files in found.items() if files and is_name(key.name)}

    def is_current(self, files: Files) -> bool:
        with suppress(OSError):
            if files.model.parent == self.folder:
                return files == _loose(files.model, _data_among(self.folder.iterdir()))
            return files == _versioned(files.model)
        return False


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _data_among(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if "data" in path.name and not _is_onnx(path)]


def _loose(model: Path, data: Iterable[Path]) -> Files | None:
    """Exporters name external data after the model."""
    prefixes = tuple(f"{name}{joint}data" for name in (model.name, model.stem) for joint in "._")
    own = (path for path in data if path.name.startswith(prefixes))
    with suppress(OSError):
        return Files(model, _stamp([model, *own])) if model.is_file() else None
    return None


def _versions(folder: Path) -> Iterator[tuple[Key, Files]]:
    for version in folder.iterdir():
        if _VERSION.fullmatch(version.name) and (model := version / "model.onnx").is_file():
            yield Key(folder.name, int(version.name)), _versioned(model)


def _versioned(model: Path) -> Files:
    return Files(model, _stamp(_within(model.parent, _DEEPEST_DATA)))


def _within(folder: Path, depth: int) -> Iterator[Path]:
    """All that is not hidden. Links to folders are not followed, since they may form a loop."""
    for path in folder.glob("[!.]*"):
        yield path
        if depth > 1 and path.is_dir() and not path.is_symlink():
            yield from _within(path, depth - 1)


def _stamp(paths: Iterable[Path]) -> Stamp:
    marks = set()
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            marks.add(
                (str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            )
    return frozenset(marks)
