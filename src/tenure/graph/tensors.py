"""The contents of a TensorProto, whether they are inside it or in a file beside the model."""

import math
import os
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


def _external_bytes(tensor: onnx.TensorProto, model: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    subject = f"tensor {tensor.name!r} keeps its data in {location!r}"
    if model is None:
        raise InvalidArgument(f"{subject}. Load the model by its path, so that the file is found.")
    # In the Hugging Face cache, a model and its data are links into one folder of blobs.
    folders = model.parent.resolve(), model.resolve().parent
    path = Path(os.path.realpath(model.parent / location))
    if not any(map(path.is_relative_to, folders)):
        raise InvalidGraph(f"{subject}, which is outside the model's folder")
    if not path.is_file():
        raise NoSuchFile(f"{subject}, which is missing from {str(model.parent)!r}")
    size, offset = path.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", max(size - offset, 0)))
    if not 0 <= offset <= offset + length <= size:
        raise InvalidGraph(f"{subject} up to byte {offset + length:,}, but it has only {size:,}")
    try:
        return np.memmap(path, np.uint8, "r", offset, length) if length else np.empty(0, np.uint8)
    except OSError as error:
        raise NoSuchFile(f"{subject}, which cannot be read: {error.strerror}") from None
