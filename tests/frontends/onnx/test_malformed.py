"""A case of each kind of fault that the fuzzer of models has found, with the cause to be named."""

import numpy as np
import onnx
import pytest
from onnx import AttributeProto, TensorProto, helper

import tenure
from tenure.errors import Error
from tests.frontends.onnx.test_files import sparse
from tests.support import CPU, REFERENCE, function, model, with_functions

X = np.ones((2, 3), np.float32)
BODY = "body = b (float[2, 3] s, float[3] row) => (t, u) { t = Add(s, row)  u = Neg(row) }"
BRANCHES = "then_branch = t () => (p) { p = Neg(x) }, else_branch = e () => (q) { q = Abs(x) }"
TOKENS = 'com.microsoft.Tokenizer<mark = 0, pad_value = "", tokenexp = "a"'
WEIGHTS = {"doubles": np.ones((2, 3)), "infinity": np.array(["inf"], object), "one": np.int32([1])}


def graph(body, opset=21, **weights):
    return model(f"(float[2, 3] x) => (y) {{ {body} }}", opset, **WEIGHTS | weights)


def with_attribute(body, **fields):
    proto = graph(body)
    proto.graph.node[0].attribute.add(**fields)
    return proto


def holding(tensor):
    return with_attribute("y = Constant()", name="value", type=AttributeProto.TENSOR, t=tensor)


MALFORMED = {
    # The form of a node.
    "'auto_pad' has the type INT, not STRING": graph("y = Conv<auto_pad = 1>(x, x)"),
    "'scan_input_directions' has the type INT,": graph(
        f"y, z = Scan<num_scan_inputs = 1, scan_input_directions = 1, {BODY}>(x, x)"
    ),
    "'mincharnum' has the type INTS": graph(f"y = {TOKENS}, mincharnum = [1]>(infinity)"),
    "'mincharnum' is missing": graph(f"y = {TOKENS}>(infinity)"),
    "'cond' is missing": graph(f'y = If<{BRANCHES}>("")'),
    "2 inputs, but takes at most 1": graph("y = com.microsoft.MurmurHash3(x, x)"),
    "2 outputs, but gives at most 1": graph("y, z = com.microsoft.MurmurHash3(x)"),
    "3 outputs, but gives at most 1": graph("z, w, y = MeanVarianceNormalization(x)"),
    # Attributes that `onnx_ir` cannot hold.
    "GRAPHS, which no operator takes": with_attribute(
        "y = Neg(x)", name="a", type=AttributeProto.GRAPHS
    ),
    "is not in a function's body": with_attribute(
        "y = Softmax(x)", name="axis", type=AttributeProto.INT, ref_attr_name="outer"
    ),
    "'axis' has the type TENSOR": with_attribute(
        "y = Softmax(x)", name="axis", type="SPARSE_TENSOR", sparse_tensor=sparse("s", 2)
    ),
    "unknown element type -1": holding(TensorProto(data_type=-1)),
    "does not hold the data": holding(TensorProto(data_type=TensorProto.FLOAT, dims=[1])),
    "its input 'V' is missing": graph("y = Attention(x, x)", 20),
    "takes only tensors": graph("s = SequenceConstruct(x)  y = com.microsoft.MurmurHash3(s)"),
    "condition|complex64": graph(f"y = If(c) <{BRANCHES}>", c=np.complex64([1])),
    # Shape rules.
    "does not suit weights": graph("y = ConvTranspose(row, x)", row=np.float32([1])),
    # Definitions.
    "'x' is not a tensor": graph("s = SequenceConstruct(x)  y = com.microsoft.Gelu(s)"),
    "types suit each other": graph("y = com.microsoft.CDist(x, doubles)"),
    "alpha=array": graph("y = com.microsoft.QuickGelu<alpha = float[2] {1, 2}>(x)"),
    "does not implement this operator": graph("y = Clip(halves)", 5, halves=np.float16(X)),
    # Reference operators.
    "does not match its 3 outputs": graph(
        "s = NonZero(x)  u = Squeeze(s)  y, v, w = Split<num_outputs = 2>(u)"
    ),
    "all have a batch of 2": graph(
        f'y, z = Scan<num_scan_inputs = 1, {BODY}>("", few, rows)',
        8,
        few=np.ones((1, 2, 3), np.float32),
        rows=np.ones((2, 2, 3), np.float32),
    ),
    "no spatial axis": graph("y = Col2Im(x, none, none)", none=np.int64([])),
    "scan_output_directions has 2 entries for 1": graph(
        f"y, z = Scan<num_scan_inputs = 1, scan_output_directions = [0, 1], {BODY}>(x, x)"
    ),
    "the term 'ijk' does not suit": graph('y = Einsum<equation = "ijk->i">(x)'),
    "'inf' is not an integer": graph("y = Cast<to = 7>(infinity)"),
    "more than the machine's memory": graph('y = Resize(x, "", s)', s=np.float32([1, 3e38])),
    "uint8, float64": graph(
        "y = com.microsoft.GatherBlockQuantized(codes, one, x, doubles)", codes=np.uint8(X)
    ),
}


@pytest.mark.parametrize("cause", MALFORMED)
def test_the_cause_is_named(cause):
    with pytest.raises(Error, match=cause), tenure.InferenceSession(MALFORMED[cause]) as session:
        session.run(None, {"x": X})


def answer(proto):
    with tenure.InferenceSession(proto) as session:
        return session.run(None, {"x": X})[0]


def test_the_nodes_of_a_function_may_come_in_any_order():
    unsorted = function("F (v) => (r) { r = Neg(t)  t = Add(v, v) }")
    np.testing.assert_array_equal(answer(with_functions(graph("y = local.F(x)"), unsorted)), -2 * X)


def test_an_empty_list_counts_as_absent():
    inputs = "float[1, 1, 4] x, int64[K] image, int64[K] block"
    proto = model(f"({inputs}) => (y) {{ y = Col2Im(x, image, block) }}")
    proto.graph.node[0].attribute.add(name="dilations", type=AttributeProto.INTS)
    with tenure.InferenceSession(proto) as session:
        (y,) = session.run(None, {"x": [[[1, 2, 3, 4]]], "image": [2, 2], "block": [1, 1]})
    assert y.tolist() == [[[[1, 2], [3, 4]]]]


@pytest.mark.parametrize(
    "body", ["y = MatMul(x, k)", "s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, x)"]
)
@pytest.mark.parametrize("provider", [CPU, REFERENCE])
def test_a_huge_batch_of_empty_matrices_takes_no_time(body, provider):
    keys = "k = Transpose<perm = [0, 1, 3, 2]>(x)"
    proto = model(f"(float[A, B, N, D] x) => (y) {{ {keys}  {body} }}")
    with tenure.InferenceSession(proto, providers=[provider]) as session:
        (y,) = session.run(None, {"x": np.empty((2**20, 2**20, 0, 6), np.float32)})
    assert y.shape[:3] == (2**20, 2**20, 0)


@pytest.mark.parametrize("operator", ["LRN<size = 2147483647>", "Unique<axis = 0>"])
def test_an_empty_tensor_with_billions_of_channels_takes_no_time(operator):
    proto = model(f"(float[N, C] x) => (y) {{ y = {operator}(x) }}")
    with tenure.InferenceSession(proto) as session:
        assert session.run(None, {"x": np.empty((0, 2**31), np.float32)})[0].shape == (0, 2**31)


def test_hints_that_onnx_ir_cannot_read_are_ignored():
    proto = graph("t = Neg(x)  y = Neg(t)")
    proto.graph.value_info.append(helper.make_tensor_value_info("t", 1, ["QQ", 3]))
    proto.graph.output[0].type.CopyFrom(helper.make_sequence_type_proto(onnx.TypeProto()))
    np.testing.assert_array_equal(answer(proto.SerializeToString().replace(b"QQ", b"\xff\xfe")), X)
