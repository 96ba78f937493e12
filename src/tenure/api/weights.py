"""Reads new weights in the forms that users have them, and checks them against the model's."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tenure.core.dtypes import STRING, Array, DType
from tenure.core.errors import InvalidArgument, NoSuchFile
from tenure.runtime.memory import as_bytes
from tenure.runtime.source import Source


@dataclass(frozen=True)
class WeightInfo:
    name: str
    shape: tuple[int, ...]
    dtype: DType


def describe(source: Source) -> dict[str, WeightInfo]:
    return {name: WeightInfo(name, a.shape, a.dtype) for name, a in source.weights.items()}


def from_mapping(given: Mapping[str, Any], known: Mapping[str, WeightInfo]) -> dict[str, Array]:
    if unknown := [str(name) for name in given if name not in known]:
        import difflib

        like = difflib.get_close_matches(unknown[0], known, n=1)
        raise InvalidArgument(
            f"the model has no weight {unknown[0]!r}"
            + (f", nor {len(unknown) - 1} more of those given" if unknown[1:] else "")
            + (f". Did you mean {like[0]!r}?" if like else ".")
            + " session.weights lists them. If the names are a checkpoint's, export the model"
            " again and pass that file."
        )
    return {name: _as_weight(weight, known[name]) for name, weight in given.items()}


def from_file(given: object, source: Source) -> dict[str, Array]:
    """Those weights of a .npz file, a .safetensors file or another export that differ from ours."""
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    if path is not None and path.suffix.lower() in (".npz", ".safetensors"):
        found = _read_archive(path)
    else:
        from tenure.graph.exports import matching_weights
        from tenure.graph.load import load

        found = matching_weights(source, load(given))
    checked = from_mapping(found, describe(source))
    return {name: a for name, a in checked.items() if not _same(a, source.weights[name])}


def _read_archive(path: Path) -> dict[str, Array]:
    import safetensors.numpy

    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.numpy.load_file(path)
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError as error:
        raise NoSuchFile(f"{str(path)!r} cannot be read: {error.strerror or error}") from None
    except Exception as error:  # each reader fails in many ways on a damaged file
        raise InvalidArgument(f"{str(path)!r} is no readable {path.suffix} file: {error}") from None


def _as_weight(given: Any, known: WeightInfo) -> Array:
    try:  # as with feeds, lists take the model's dtype, and arrays keep theirs
        keeps_dtype = hasattr(given, "__array__") and known.dtype != STRING
        array = np.asarray(given, None if keeps_dtype else known.dtype)
    except (ValueError, TypeError, OverflowError, RuntimeError) as error:
        raise InvalidArgument(f"the new {known.name!r} is not an array: {error}") from None
    if (array.dtype, array.shape) != (known.dtype, known.shape):
        raise InvalidArgument(
            f"weight {known.name!r} is {known.dtype} of shape {known.shape}, "
            f"but the new one is {array.dtype} of shape {array.shape}"
        )
    return array


def _same(a: Array, b: Array) -> bool:
    return np.array_equal(a, b) if a.dtype == STRING else np.array_equal(as_bytes(a), as_bytes(b))
