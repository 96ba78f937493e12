"""What the ONNX standard says about a node: its attributes, its dtypes, and a guess at shapes."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper
from onnx.shape_inference import InferenceError, infer_node_outputs

from tenure.core import dtypes
from tenure.core.dtypes import DType
from tenure.core.sizes import Size
from tenure.graph.facts import about, facts, per_input
from tenure.graph.tensors import read_tensor

Guess = tuple[Size | None, ...] | None

NEWEST_OPSET = onnx.defs.onnx_opset_version()
STANDARD_DOMAINS = frozenset({"", "ai.onnx.ml"})
_REFUSALS = (InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)
_MOST_ELEMENTS_SHOWN = 64


def schema_of(node: ir.Node) -> onnx.defs.OpSchema | None:
    opset = about(node).opset
    known = 0 < opset < 2**31 and onnx.defs.has(node.op_type, opset, node.domain)
    return onnx.defs.get_schema(node.op_type, opset, node.domain) if known else None


def plain_attributes(node: ir.Node, schema: onnx.defs.OpSchema | None) -> dict[str, Any]:
    declared = schema.attributes.values() if schema else ()
    protos = [a.default_value for a in declared if a.default_value.name]
    protos += _proto(node).attribute
    return {proto.name: _plain(helper.get_attribute_value(proto)) for proto in protos}


def output_dtypes(node: ir.Node, schema: onnx.defs.OpSchema) -> list[DType | None]:
    """Raises `ValueError` if the node's inputs or attributes break its schema."""
    types = [
        helper.make_tensor_type_proto(dtypes.CODES[dtype], None) if dtype is not None else None
        for dtype in per_input(node, lambda value: facts(value).dtype)
    ]
    variadic = onnx.defs.OpSchema.FormalParameterOption.Variadic
    if (
        schema.inputs
        and schema.inputs[-1].option == variadic
        and None in types[len(schema.inputs) - 1 :]
    ):
        raise ValueError(f"one of its inputs {schema.inputs[-1].name!r} is left empty")
    try:
        inferred = _infer(node, schema, types, {})
    except _REFUSALS as error:
        raise ValueError(str(error).strip().splitlines()[0]) from None
    return [dtypes.BY_CODE.get(type_.tensor_type.elem_type) for type_ in inferred]


def guess_shapes(node: ir.Node, schema: onnx.defs.OpSchema) -> list[Guess]:
    """ONNX's own inference. Its sizes are only hints, to be guarded."""
    names: dict[Size, str] = {}
    types: list[onnx.TypeProto | None] = []
    contents = {}
    for position, value in enumerate(node.inputs):
        if value is None or (known := facts(value)).dtype is None:
            types.append(None)
            continue
        axes = [
            n if isinstance(n, int) else names.setdefault(n, f"size{len(names)}")
            for n in known.shape or ()
        ]
        code = dtypes.CODES[known.dtype]
        types.append(helper.make_tensor_type_proto(code, None if known.shape is None else axes))
        if known.recipe and known.constants and known.recipe.nbytes <= 8 * _MOST_ELEMENTS_SHOWN:
            contents[f"in{position}"] = numpy_helper.from_array(known.constants.peek(known.recipe))
    try:
        inferred = _infer(node, schema, types, contents)
    except _REFUSALS:
        return [None] * len(node.outputs)
    sizes = {name: size for size, name in names.items()}
    return [
        tuple(
            axis.dim_value if axis.HasField("dim_value") else sizes.get(axis.dim_param)
            for axis in type_.tensor_type.shape.dim
        )
        if type_.tensor_type.HasField("shape")
        else None
        for type_ in inferred
    ]


def _infer(
    node: ir.Node,
    schema: onnx.defs.OpSchema,
    types: Sequence[onnx.TypeProto | None],
    contents: dict[str, onnx.TensorProto],
) -> list[onnx.TypeProto]:
    proto = _proto(node)
    given = {name: type_ for name, type_ in zip(proto.input, types, strict=True) if type_}
    opsets = [helper.make_opsetid(node.domain, about(node).opset)]
    inferred = infer_node_outputs(schema, proto, given, contents, opset_imports=opsets)
    return [inferred.get(name, onnx.TypeProto()) for name in proto.output]


def _proto(node: ir.Node) -> onnx.NodeProto:
    """The node with names by position, since folded values have none."""
    return onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=[f"in{i}" if value is not None else "" for i, value in enumerate(node.inputs)],
        output=[f"out{i}" for i in range(len(node.outputs))],
        attribute=[ir.serde.serialize_attribute(a) for a in node.attributes.values()],
    )


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return read_tensor(value) if isinstance(value, onnx.TensorProto) else value
