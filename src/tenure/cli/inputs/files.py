"""Reads what a file holds: NumPy's arrays, which are never unpickled, or text."""

import gzip
import json
import zlib
from pathlib import Path

import numpy as np

from tenure.cli.arrays import Array
from tenure.cli.failure import CommandError

MAX_UNPACKED_BYTES = 1 << 28


def read_arrays(path: Path) -> Array | dict[str, Array]:
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".npy":
                return np.lib.format.read_array(file, allow_pickle=False)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return {name: np.asarray(array) for name, array in archive.items()}
        except Exception as error:  # damage surfaces in zlib, zipfile, tokenize or NumPy
            raise CommandError(f"it cannot be read as {path.suffix}: {error}") from None


def read_text(path: Path, encoding: str | None) -> str:
    """Read a text file, which may be gzipped. By default it is in UTF-8, UTF-16 or UTF-32."""
    is_packed = path.suffix.lower() == ".gz"
    try:
        with gzip.open(path) if is_packed else path.open("rb") as file:
            data = file.read(MAX_UNPACKED_BYTES if is_packed else -1)
            if is_packed and file.read(1):
                raise CommandError(f"it holds over {MAX_UNPACKED_BYTES:,} bytes. Unpack it first.")
        return data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        advice = "Save it as UTF-8, or give its encoding, such as --csv encoding=cp1252."
        raise CommandError(f"line {line} is not {error.encoding}. {advice}") from None
    except (LookupError, EOFError, zlib.error) as error:
        raise CommandError(f"it cannot be read: {error}") from None
