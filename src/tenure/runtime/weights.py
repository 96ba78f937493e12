"""A private file for a model's original weights.

Most weights are read once, to be packed. In a file they cost no memory after that, yet are at
hand for the next plan. Those that are used in place, like embeddings, are paged in as needed.
"""

import mmap
import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import IO

import numpy as np

from tenure.core import memory_files
from tenure.core.dtypes import STRING, Array
from tenure.core.errors import ResourceExhausted
from tenure.core.exhaustion import lacking
from tenure.runtime.memory import ALIGNMENT, as_bytes, carve

_LARGEST_UPDATE_IN_MEMORY = 16 << 20


def store_weights(weights: Iterable[tuple[str, Array]]) -> dict[str, Array]:
    """Write each array as it comes, and return read-only views. The last view closes the file."""
    stored: dict[str, Array] = {}
    places = {}
    try:
        with _private_file() as file:
            for name, array in weights:
                if array.dtype == STRING or not array.size:
                    stored[name] = frozen_copy(array)
                else:
                    offset = file.seek(-file.tell() % ALIGNMENT, os.SEEK_CUR)
                    places[name] = array.shape, array.dtype, offset
                    file.write(as_bytes(array).data)
            file.flush()
            pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if places else None
    except OSError as error:
        if lacking(error):
            raise
        raise ResourceExhausted(
            f"the model's weights could not be copied to a temporary file: {error.strerror}. "
            "Make room, or point TMPDIR at another folder."
        ) from None
    for name, (shape, dtype, offset) in places.items():
        stored[name] = np.ndarray(shape, dtype, pages, offset)
    return stored


def store_update(weights: Mapping[str, Array]) -> dict[str, Array]:
    """Like `store_weights`, but a small update stays in memory: each file takes a descriptor."""
    if total_bytes(weights) > _LARGEST_UPDATE_IN_MEMORY:
        return store_weights(weights.items())
    return {name: frozen_copy(array) for name, array in weights.items()}


def total_bytes(weights: Mapping[str, Array]) -> int:
    return sum(array.nbytes for array in weights.values())


def page_out(weights: Mapping[str, Array]) -> None:
    """Stop counting the file's pages as resident. Reading a weight brings its pages back."""
    for pages in {*map(_file_behind, weights.values())}:
        if pages is not None:
            pages.madvise(mmap.MADV_DONTNEED)


def _file_behind(holder: object) -> mmap.mmap | None:
    while isinstance(holder, np.ndarray | memoryview):
        holder = holder.base if isinstance(holder, np.ndarray) else holder.obj
    # A writable mapping is plain memory, which would lose its content.
    return holder if isinstance(holder, mmap.mmap) and memoryview(holder).readonly else None


def frozen_copy(array: Array) -> Array:
    if array.dtype == STRING:
        copy = array.copy()
    else:
        copy = carve([array.nbytes])[0].view(array.dtype).reshape(array.shape)
        copy[...] = array
    copy.flags.writeable = False
    return copy


def _private_file() -> IO[bytes]:
    try:
        return tempfile.TemporaryFile(prefix="tenure-")
    except OSError:  # some containers have no writable folder
        return os.fdopen(memory_files.create("tenure"), "w+b")
