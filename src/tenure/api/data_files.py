"""The files that must travel with a model."""

import mmap
import os
from contextlib import suppress
from pathlib import Path

from tenure.core.system.imports import atomic_import


def data_files(model: str | os.PathLike[str]) -> list[str]:
    """The external data files that an ONNX file names, relative to its folder. None is opened."""
    path = Path(model)
    # An external tensor has the key "location". Without it, there is no need to import `onnx`.
    with (
        suppress(OSError, ValueError),  # which parsing explains
        path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        if content.find(b"location") < 0:
            return []
    with atomic_import():
        from tenure.graph.data_files import external_locations

    return external_locations(path)
