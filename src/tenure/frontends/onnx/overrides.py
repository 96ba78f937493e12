"""The changes that a session's options make to a model while it loads."""

import onnx
from onnx import numpy_helper

from tenure.core import dtypes
from tenure.core.dtypes import Array
from tenure.core.errors import Fail, InvalidArgument
from tenure.frontends.onnx.messages import messages_in
from tenure.frontends.onnx.tensors import bytes_of, location_of
from tenure.frontends.onnx.value_layout import transpose_value_caches
from tenure.plan.overrides import ModelOverrides


def apply_overrides(overrides: ModelOverrides, model: onnx.ModelProto) -> None:
    for value in (*model.graph.input, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            _fix(overrides, value.name, axis)
    if overrides.shared_weights or overrides.external_weights or overrides.files:
        _supply_weights(overrides, model)
    if overrides.transposes_value_caches:
        transpose_value_caches(model)
    if overrides.keeps_low_bit_inputs_in_float32:
        _clear_accuracy_levels(model)


def _fix(overrides: ModelOverrides, name: str, axis: onnx.TensorShapeProto.Dimension) -> None:
    lengths = {
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None,
        overrides.lengths_by_name.get(axis.dim_param),
        overrides.lengths_by_denotation.get(axis.denotation.lower()),
    }
    match sorted(length for length in lengths if length is not None):
        case [length]:
            axis.dim_value = length
        case [one, another, *_]:
            raise InvalidArgument(
                f"the free dimension overrides give an axis of {name!r} "
                f"both the lengths {one} and {another}"
            )


def _supply_weights(overrides: ModelOverrides, model: onnx.ModelProto) -> None:
    weights = {**overrides.shared_weights, **overrides.external_weights}
    missing, files = {*overrides.external_weights}, overrides.files
    for message in messages_in(model):
        if isinstance(message, onnx.GraphProto):
            for tensor in (t for t in message.initializer if t.name in weights):
                _replace(tensor, weights[tensor.name])
                missing.discard(tensor.name)
        elif isinstance(message, onnx.TensorProto) and location_of(message) in files:
            message.raw_data = bytes_of(message, files[location_of(message)]).tobytes()
            message.ClearField("external_data")
            message.ClearField("data_location")
    if missing:
        raise Fail(f"external initializers {sorted(missing)} are not among the model's weights")


def _clear_accuracy_levels(model: onnx.ModelProto) -> None:
    """Remove every `accuracy_level`, so that MatMulNBits may not round its input."""
    for node in (m for m in messages_in(model) if isinstance(m, onnx.NodeProto)):
        if (node.domain, node.op_type) == ("com.microsoft", "MatMulNBits"):
            for level in [a for a in node.attribute if a.name == "accuracy_level"]:
                node.attribute.remove(level)


def _replace(tensor: onnx.TensorProto, array: Array) -> None:
    dtype, shape = dtypes.BY_CODE.get(tensor.data_type), tuple(tensor.dims)
    if (array.dtype, array.shape) != (dtype, shape):
        raise InvalidArgument(
            f"weight {tensor.name!r} is {dtype} of shape {shape}, "
            f"but the options give it as {array.dtype} of shape {array.shape}"
        )
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
