"""NumPy's .npy and .npz files. Nothing is ever unpickled."""

from pathlib import Path

import numpy as np

from tenure.cli.arrays import Array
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
