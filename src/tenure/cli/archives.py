"""Arrays in .npy and .npz files. Nothing is ever pickled or unpickled."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from tenure.cli.arrays import Array, is_native
from tenure.cli.failure import CommandError


def read(path: Path) -> Array | dict[str, Array]:
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".npy":
                return np.lib.format.read_array(file, allow_pickle=False)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(array) for name, array in archive.items()}
        except Exception as error:  # damage surfaces in zlib, zipfile, tokenize or NumPy
            raise CommandError(f"it cannot be read as {path.suffix}: {error}") from None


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
