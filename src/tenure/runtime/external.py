"""The files beside a model that hold its tensors."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from tenure.core.dtypes import Array
from tenure.core.errors import InvalidArgument, InvalidGraph, NoSuchFile


class DataFiles:
    """A location is the model's name for a file. Errors begin with the `subject` that is given."""

    def __init__(self, model: Path | None, opening: Callable[[Path], object] = str) -> None:
        """`opening` is told of each file before it is read."""
        self._model, self._opening = model, opening
        self.opened: dict[str, Path] = {}

    def read(self, location: str, subject: str) -> Array:
        if location not in self.opened:
            self.opened[location] = self.locate(location, subject)
            self._opening(self.opened[location])
        path = self.opened[location]
        try:
            return np.memmap(path, np.uint8, "r") if path.stat().st_size else np.empty(0, np.uint8)
        except OSError as error:
            raise NoSuchFile(f"{subject}, which cannot be read: {error.strerror}") from None

    def locate(self, location: str, subject: str = "") -> Path:
        if (model := self._model) is None:
            raise InvalidArgument(
                f"{subject}. Load the model by its path, or name the file's folder in the config "
                "entry session.model_external_initializers_file_folder_path."
            )
        path = Path(os.path.realpath(model.parent / location))
        if not any(map(path.is_relative_to, _data_folders(model))):
            raise InvalidGraph(f"{subject}, which is outside the model's folder")
        if not path.is_file():
            raise NoSuchFile(f"{subject}, which is missing from {str(model.parent)!r}")
        return path


def _data_folders(model: Path) -> Iterator[Path]:
    """In the Hugging Face cache, files link to their repository's blobs, or on to the cache's."""
    folder = model.parent.resolve()
    yield from (folder, model.resolve().parent)
    for ancestor in folder.parents:
        if ancestor.name == "snapshots" and "--" in ancestor.parent.name:
            yield from (ancestor.parent / "blobs", ancestor.parent.parent / "blobs")
