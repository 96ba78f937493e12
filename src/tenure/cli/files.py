"""Arrays in .npy, .npz and JSON files. Nothing is ever pickled or unpickled."""

import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from tenure.cli.arrays import Array, is_native
from tenure.cli.failure import CommandError


def read(path: Path) -> Array | dict[str, Array]:
    """One array, or several by name. JSON gives arrays of Python objects, so no digit is lost."""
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
    arrays = {name: _storable(name, value) for name, value in values.items()}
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


def _read_json(path: Path) -> Array | dict[str, Array]:
    document = json.loads(path.read_bytes())
    if isinstance(document, dict):
        return {name: np.array(values, object) for name, values in document.items()}
    return np.array(document, object)


_READERS: dict[str, Callable[[Path], Array | dict[str, Array]]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".json": _read_json,
}


def _storable(name: str, value: object) -> Array:
    if not isinstance(value, np.ndarray):
        raise CommandError(f"{name!r} is not a tensor, so a .npz file cannot hold it")
    if value.dtype == object:
        return value.astype(str)
    return value if is_native(value.dtype) else value.astype(np.float32)  # exactly
