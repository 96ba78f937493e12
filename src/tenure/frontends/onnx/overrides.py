"""The changes that a session's options make to a model while it loads."""

import onnx
from onnx import numpy_helper

from tenure.core import dtypes
from tenure.core.dtypes import Array
from tenure.core.errors import Fail, InvalidArgument
from tenure.frontends.onnx.messages import messages_in
from tenure.frontends.onnx.tensors import location_of, share_of
from tenure.frontends.onnx.value_layout import transpose_value_caches
from tenure.plan.overrides import ModelOverrides


class Overrides(ModelOverrides):
    """Applies the overrides to a parsed model."""

    def apply(self, model: onnx.ModelProto) -> None:
        for value in (*model.graph.input, *model.graph.output):
            for axis in value.type.tensor_type.shape.dim:
                self._fix(value.name, axis)
        if self.shared_weights or self.external_weights or self.files:
            self._supply(model)
        if self.transposes_value_caches:
            transpose_value_caches(model)
        if self.keeps_low_bit_inputs_in_float32:
            _clear_accuracy_levels(model)

    def _fix(self, name: str, axis: onnx.TensorShapeProto.Dimension) -> None:
        lengths = {
            axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None,
            self.lengths_by_name.get(axis.dim_param),
            self.lengths_by_denotation.get(axis.denotation.lower()),
        }
        match sorted(length for length in lengths if length is not None):
            case [length]:
                axis.dim_value = length
            case [one, another, *_]:
                raise InvalidArgument(
                    f"the free dimension overrides give an axis of {name!r} "
                    f"both the lengths {one} and {another}"
                )

    def _supply(self, model: onnx.ModelProto) -> None:
        weights, missing = (
            {**self.shared_weights, **self.external_weights},
            {*self.external_weights},
        )
        for message in messages_in(model):
            if isinstance(message, onnx.GraphProto):
                for tensor in (t for t in message.initializer if t.name in weights):
                    _replace(tensor, weights[tensor.name])
                    missing.discard(tensor.name)
            elif isinstance(message, onnx.TensorProto) and location_of(message) in self.files:
                message.raw_data = share_of(message, self.files[location_of(message)]).tobytes()
                message.ClearField("external_data")
                message.ClearField("data_location")
        if missing:
            raise Fail(f"external initializers {sorted(missing)} are not among the model's weights")


def _clear_accuracy_levels(model: onnx.ModelProto) -> None:
    """Without its `accuracy_level`, MatMulNBits may not round its input."""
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
