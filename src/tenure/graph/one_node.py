"""Builds the single-node model that an eager call runs."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tenure.core import dtypes
from tenure.core.dtypes import Array, DType
from tenure.core.errors import InvalidArgument
from tenure.graph.schemas import NEWEST_OPSET
from tenure.plan.functions import FunctionId


class Parameter(NamedTuple):
    """An operator's formal input. Inputs of one `type` share a dtype, which `only` may fix."""

    name: str
    type: str
    only: DType | None


@cache
def parameters(operator: str) -> Sequence[Parameter]:
    """The formal inputs of a standard operator. The last may repeat."""
    return [
        Parameter(formal.name, formal.type_str, dtypes.BY_TYPE_NAME.get(formal.type_str))
        for formal in onnx.defs.get_schema(operator).inputs
    ]


def is_operator(name: str) -> bool:
    return onnx.defs.has(name)


def fewest_outputs(operator: str) -> int:
    return onnx.defs.get_schema(operator).min_output


def one_node_model(
    callee: FunctionId,
    inputs: Sequence[tuple[DType, int] | Array | None],
    attributes: Mapping[str, Any],
    outputs: Sequence[str],
) -> onnx.ModelProto:
    """Build the model. Input i is named str(i), and is a dtype and rank, a constant or None."""
    names = ["" if given is None else str(position) for position, given in enumerate(inputs)]
    node = helper.make_node(callee.name, names, outputs, callee.name, None, callee.domain)
    node.overload = callee.overload
    node.attribute.extend(_attribute(callee, *entry) for entry in attributes.items())
    graph = helper.make_graph([node], "eager", [], [onnx.ValueInfoProto(name=n) for n in outputs])
    for name, given in zip(names, inputs, strict=True):
        if isinstance(given, tuple):
            code, axes = dtypes.CODES[given[0]], [None] * given[1]
            graph.input.append(helper.make_tensor_value_info(name, code, axes))
        elif given is not None:
            graph.node.append(
                helper.make_node("Constant", [], [name], value=numpy_helper.from_array(given))
            )
    opsets = {callee.domain: 1, "": NEWEST_OPSET}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])


def _attribute(callee: FunctionId, name: str, value: Any) -> onnx.AttributeProto:
    standard = onnx.defs.has(callee.name, callee.domain)
    declared = onnx.defs.get_schema(callee.name, callee.domain).attributes if standard else {}
    try:
        if isinstance(value, np.dtype | type):
            value = dtypes.CODES[np.dtype(value)]
        elif name in declared and declared[name].type == onnx.defs.OpSchema.AttrType.FLOAT:
            value = float(value)
        elif isinstance(value, np.ndarray):
            value = numpy_helper.from_array(value)
        return helper.make_attribute(name, value)
    except (TypeError, ValueError, KeyError) as error:
        raise InvalidArgument(f"{callee.name} cannot take {name}={value!r}: {error}") from None
