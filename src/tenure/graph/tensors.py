"""The contents of a TensorProto, whether they are inside it or in a file beside the model."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from tenure.core import dtypes
from tenure.core.dtypes import Array
from tenure.core.errors import InvalidArgument, InvalidGraph, NoSuchFile


def read_tensor(tensor: onnx.TensorProto, model: Path | None = None) -> Array:
    dtype, shape = dtypes.BY_CODE.get(tensor.data_type), tuple(tensor.dims)
    if dtype is None:
        raise InvalidGraph(
            f"tensor {tensor.name!r} has the unknown element type {tensor.data_type}"
        )
    try:
        if min(shape, default=0) < 0:
            raise ValueError("an axis is negative")
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        content = _external_bytes(tensor, model)
        if content.size >= math.prod(shape) * dtype.itemsize:
            return np.ndarray(shape, dtype, content)
        inline = onnx.TensorProto(data_type=tensor.data_type, dims=shape, raw_data=bytes(content))
        return numpy_helper.to_array(inline)  # which unpacks types of less than a byte
    except (ValueError, TypeError, MemoryError) as error:
        raise InvalidGraph(
            f"tensor {tensor.name!r} does not hold the data for {dtype} of shape {shape}: {error}"
        ) from None


def location_of(tensor: onnx.TensorProto) -> str:
    """The file that holds an external tensor's data."""
    return _entries(tensor).get("location", "")


def share_of(tensor: onnx.TensorProto, file: Array) -> Array:
    """Those of its file's bytes that belong to an external tensor."""
    entries = _entries(tensor)
    if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
        raise InvalidGraph(f"{_subject(tensor)}, at no valid offset and length: {entries}")
    start = int(entries.get("offset", 0))
    stop = start + int(entries.get("length", max(file.size - start, 0)))
    if stop > file.size:
        raise InvalidGraph(f"{_subject(tensor)} up to byte {stop:,}, but it has only {file.size:,}")
    return file[start:stop]


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _subject(tensor: onnx.TensorProto) -> str:
    return f"tensor {tensor.name!r} keeps its data in {location_of(tensor)!r}"


def _external_bytes(tensor: onnx.TensorProto, model: Path | None) -> Array:
    subject, location = _subject(tensor), location_of(tensor)
    if model is None:
        raise InvalidArgument(
            f"{subject}. Load the model by its path, or name the file's folder in the config "
            "entry session.model_external_initializers_file_folder_path."
        )
    path = Path(os.path.realpath(model.parent / location))
    if not any(map(path.is_relative_to, _data_folders(model))):
        raise InvalidGraph(f"{subject}, which is outside the model's folder")
    if not path.is_file():
        raise NoSuchFile(f"{subject}, which is missing from {str(model.parent)!r}")
    try:
        whole = np.memmap(path, np.uint8, "r") if path.stat().st_size else np.empty(0, np.uint8)
    except OSError as error:
        raise NoSuchFile(f"{subject}, which cannot be read: {error.strerror}") from None
    return share_of(tensor, whole)


def _data_folders(model: Path) -> Iterator[Path]:
    """In the Hugging Face cache, files link to their repository's blobs, or on to the cache's."""
    folder = model.parent.resolve()
    yield from (folder, model.resolve().parent)
    for ancestor in folder.parents:
        if ancestor.name == "snapshots" and "--" in ancestor.parent.name:
            yield from (ancestor.parent / "blobs", ancestor.parent.parent / "blobs")
