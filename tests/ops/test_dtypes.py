"""Every reference operator takes every dtype that its schema allows, and gives the promised one."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper
from onnx.shape_inference import infer_node_outputs

from tenure import ops
from tenure.core.dtypes import BY_CODE, BY_TYPE_NAME, CODES
from tests.ops.cases import node_cases
from tests.ops.oracle import attributes_of, opsets_of
from tests.ops.single import NEWEST

# In these, other inputs or attributes decide which dtypes make sense.
LEFT_OUT = {"BitCast", "Unpack", "TfIdfVectorizer"}


def examples():
    """For each operator, the node case with the most inputs that is valid in the newest opset."""
    found = {}
    for case in sorted(node_cases(), key=lambda case: len(case.model.graph.input)):
        (node, *others), (feeds, _) = case.model.graph.node, case.data_sets[0]
        if (
            others
            or node.domain
            or node.op_type in LEFT_OUT
            or defs.get_schema(node.op_type).deprecated
        ):
            continue
        plain = all(isinstance(x, np.ndarray) and x.size for x in feeds.values())
        then, now = (ops.find("", node.op_type, n) for n in (opsets_of(case.model)[""], NEWEST))
        if plain and now and then is now and not any(a.HasField("g") for a in node.attribute):
            found[node.op_type] = pytest.param(node, feeds, id=node.op_type)
    return list(found.values())


def retyped(x, dtype):
    """Close to `x`, but without new zeros, which could be divisors or scales."""
    numbers = np.ones(x.shape) if x.dtype == object else x.astype(float)
    if dtype.kind == "O":
        return numbers.astype(str).astype(object)
    signed = dtype.kind in "if"
    with np.errstate(all="ignore"):
        converted = (numbers if signed else np.abs(numbers)).astype(dtype)
    return np.where((converted.astype(complex) == 0) & (numbers != 0), dtype.type(1), converted)


@pytest.mark.parametrize(("node", "feeds"), examples())
def test_every_dtype(node, feeds):
    schema, operator = defs.get_schema(node.op_type), ops.find("", node.op_type, NEWEST)
    attributes = attributes_of(node, {"": NEWEST})
    if node.op_type in ("Resize", "GridSample"):  # strings cannot be interpolated
        attributes["mode"] = "nearest"
    if node.op_type == "DequantizeLinear":  # nor can the result have the dtype of every scale
        attributes["output_dtype"] = TensorProto.FLOAT
        node = helper.make_node(node.op_type, node.input, node.output, **attributes)
    formals = [schema.inputs[min(i, len(schema.inputs) - 1)] for i in range(len(node.input))]
    for constraint in schema.type_constraints:
        names = [
            n
            for n, f in zip(node.input, formals, strict=True)
            if n and f.type_str == constraint.type_param_str
        ]
        for dtype in [BY_TYPE_NAME[t] for t in constraint.allowed_type_strs if t in BY_TYPE_NAME]:
            given = feeds | {name: retyped(feeds[name], dtype) for name in names}
            types = {
                n: helper.make_tensor_type_proto(CODES[x.dtype], None) for n, x in given.items()
            }
            results = operator([given.get(n) for n in node.input], attributes, len(node.output))
            promised = infer_node_outputs(schema, node, types)
            for name, result in zip(node.output, results, strict=True):
                if name in promised and (code := promised[name].tensor_type.elem_type):
                    assert result.dtype == BY_CODE[code], dtype
