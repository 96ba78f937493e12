"""Arrays in .npy, .npz and JSON files. Nothing is ever pickled or unpickled."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tenure.cli.arrays import Array, is_native
from tenure.cli.failure import CommandError


def read(path: Path) -> Any:
    """One value, or a dict of several by name. JSON stays Python objects, so no digit is lost."""
    suffix = path.suffix.lower()
    if suffix not in _READERS:
        raise CommandError(f"{str(path)!r} is not a .npy, .npz or .json file")
    try:
        return _READERS[suffix](path)
    except OSError as error:
        raise CommandError(f"{str(path)!r} cannot be read: {error.strerror or error}") from None
    except Exception as error:  # damage surfaces in zlib, zipfile, tokenize, json or NumPy
        raise CommandError(f"{str(path)!r} cannot be read as {suffix}: {error}") from None


def write(path: Path, values: Mapping[str, object]) -> None:
    """Write a .npz file. `np.savez` would take a value named "file" for its own argument."""
    members = [member for name, value in values.items() for member in _members(name, value)]
    if len(arrays := dict(members)) < len(members):
        raise CommandError("an item of a container and another value would be saved under one name")
    try:
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)
    except OSError as error:
        raise CommandError(f"{str(path)!r} cannot be written: {error.strerror}") from None


def _read_npy(path: Path) -> Array:
    with path.open("rb") as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _read_npz(path: Path) -> dict[str, Array]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        return {name: np.asarray(array) for name, array in archive.items()}


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


_READERS: dict[str, Callable[[Path], Any]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".json": _read_json,
}


def _members(name: str, value: object) -> Iterator[tuple[str, Array]]:
    """A container's items are saved as NAME/POSITION or NAME/KEY."""
    if isinstance(value, list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _members(f"{name}/{key}", item)
    elif value is not None:
        yield name, _storable(np.asarray(value))


def _storable(value: Array) -> Array:
    if value.dtype == object:
        return value.astype(str)
    return value if is_native(value.dtype) else value.astype(np.float32)  # exactly
