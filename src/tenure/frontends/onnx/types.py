"""Converts between ONNX's TypeProto and Tenure's types."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from tenure.core import dtypes
from tenure.core.containers import MapOf, OptionalOf, SequenceOf, ValueType, type_name
from tenure.core.errors import InvalidGraph
from tenure.plan.source import Port


def port_of(value: onnx.ValueInfoProto) -> Port:
    try:
        type_ = from_proto(value.type)
    except KeyError as error:
        raise InvalidGraph(f"{value.name!r} has the unknown element type {error}") from None
    name, shape = "" if type_ is None else type_name(type_), axes_in(value.type)
    if isinstance(type_, np.dtype):
        return Port(value.name, name, type_, shape)
    return Port(value.name, name, None, shape, type_)


def from_proto(proto: onnx.TypeProto) -> ValueType | None:
    """Convert a type, or return None if any part of it is left open."""
    match proto.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as kind:
            code = getattr(proto, str(kind)).elem_type
            return dtypes.BY_CODE[code] if code else None
        case "sequence_type" | "optional_type" as kind:
            element = from_proto(getattr(proto, str(kind)).elem_type)
            container = SequenceOf if kind == "sequence_type" else OptionalOf
            return None if element is None else container(element)
        case "map_type":
            value = from_proto(proto.map_type.value_type)
            return None if value is None else MapOf(dtypes.BY_CODE[proto.map_type.key_type], value)
    return None


def to_proto(type_: ValueType, shape: Sequence[int | str | None] | None = None) -> onnx.TypeProto:
    """Convert a type. `shape` is that of the tensor, or of the tensors in the container."""
    match type_:
        case SequenceOf(element):
            return helper.make_sequence_type_proto(to_proto(element, shape))
        case OptionalOf(element):
            return helper.make_optional_type_proto(to_proto(element, shape))
        case MapOf(key, value):
            return helper.make_map_type_proto(dtypes.CODES[key], to_proto(value))
    return helper.make_tensor_type_proto(dtypes.CODES[type_], shape)


def innermost(proto: onnx.TypeProto) -> onnx.TypeProto:
    """The tensor or map within any sequences and optionals."""
    while (kind := proto.WhichOneof("value")) in ("sequence_type", "optional_type"):
        proto = getattr(proto, kind).elem_type
    return proto


def axes_in(proto: onnx.TypeProto) -> tuple[int | str | None, ...] | None:
    """The shape of the tensor, or of the tensors in a sequence or an optional, if it is given."""
    proto = innermost(proto)
    if not proto.tensor_type.HasField("shape"):
        return None
    return tuple(
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
        for axis in proto.tensor_type.shape.dim
    )


def declared(value: ir.Value) -> tuple[ValueType | None, tuple[None, ...] | None]:
    """The type and the number of axes that the file states for a value. They are only hints."""
    if value.type is None:
        return None, None
    proto = ir.serde.serialize_value(value).type
    axes = axes_in(proto)
    return from_proto(proto), None if axes is None else (None,) * len(axes)
