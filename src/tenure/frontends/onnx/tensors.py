"""Reads the contents of a TensorProto, whether they are inside it or in a file beside the model."""

import math

import numpy as np
import onnx
from onnx import numpy_helper

from tenure.core import dtypes
from tenure.core.dtypes import Array
from tenure.core.errors import InvalidGraph
from tenure.plan.external import DataFiles, Extent


def read_tensor(tensor: onnx.TensorProto, files: DataFiles | None = None) -> Array:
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
        nbytes = math.prod(shape) * dtype.itemsize
        content = _read_external(tensor, files or DataFiles(None), nbytes)
        if content.size == nbytes:
            return np.ndarray(shape, dtype, content)
        inline = onnx.TensorProto(data_type=tensor.data_type, dims=shape, raw_data=bytes(content))
        return numpy_helper.to_array(inline)  # which unpacks types of less than a byte
    except (ValueError, TypeError) as error:
        raise InvalidGraph(
            f"tensor {tensor.name!r} does not hold the data for {dtype} of shape {shape}: {error}"
        ) from None


def location_of(tensor: onnx.TensorProto) -> str:
    """The file that holds an external tensor's data."""
    return _entries(tensor).get("location", "")


def bytes_of(tensor: onnx.TensorProto, file: Array) -> Array:
    """The part of a data file that belongs to an external tensor."""
    return file[slice(*_extent(tensor, file.size))]


def _read_external(tensor: onnx.TensorProto, files: DataFiles, max_bytes: int) -> Array:
    location, subject = location_of(tensor), _subject(tensor)
    start, stop = _extent(tensor, files.size(location, subject))
    return files.read(location, Extent(start, min(stop, start + max_bytes)), subject)


def _extent(tensor: onnx.TensorProto, file_size: int) -> Extent:
    entries = _entries(tensor)
    if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
        raise InvalidGraph(f"{_subject(tensor)}, at no valid offset and length: {entries}")
    start = int(entries.get("offset", 0))
    stop = start + int(entries.get("length", max(file_size - start, 0)))
    if stop > file_size:
        raise InvalidGraph(f"{_subject(tensor)} up to byte {stop:,}, but it has only {file_size:,}")
    return Extent(start, stop)


def _entries(tensor: onnx.TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


def _subject(tensor: onnx.TensorProto) -> str:
    return f"tensor {tensor.name!r} keeps its data in {location_of(tensor)!r}"
