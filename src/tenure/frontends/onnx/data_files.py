"""Finds the external data files that a model names."""

import onnx

from tenure.frontends.onnx.load import parse
from tenure.frontends.onnx.messages import messages_in
from tenure.frontends.onnx.tensors import location_of


def external_locations(model: object) -> list[str]:
    """The locations of all external tensors, those in bodies and functions included, sorted."""
    tensors = (m for m in messages_in(parse(model)[0]) if isinstance(m, onnx.TensorProto))
    return sorted({location_of(t) for t in tensors if t.data_location == t.EXTERNAL})
