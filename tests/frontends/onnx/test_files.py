"""Files that users have: ones that bend the rules, keep data outside, or are very large."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import _get_all_tensors

import tenure
from tenure import errors
from tests.support import assert_close, function, model, with_functions

FEEDS = {"x": np.float32([1, 2]), "c": np.array(True)}
BRANCHES = """y = If(c) <
    then_branch = a () => (float[2] r) <float[2] k = {3, 4}> { r = Add(x, k) },
    else_branch = b () => (float[2] q) { q = Constant<value = float[2] {7, 8}>() }
>"""


def shift(body="y = Add(x, w)", opset=21, **weights):
    """Unless it is changed, it gives [4, 6]."""
    text = f"(float[2] x, bool c) => (float[2] y) {{ {body} }}"
    return model(text, opset, w=np.float32([3, 4]), **weights)


def answer(source):
    with tenure.InferenceSession(source) as session:
        return session.run(["y"], FEEDS)[0].tolist()


def hint(name, code, shape):
    return helper.make_tensor_value_info(name, code, shape)


QUIRKS = {
    "a newer IR number": lambda m: setattr(m, "ir_version", onnx.IR_VERSION + 5),
    "no IR number": lambda m: m.ClearField("ir_version"),
    "a nameless graph": lambda m: m.graph.ClearField("name"),
    "an untyped output": lambda m: m.graph.output[0].ClearField("type"),
    "a wrong output shape": lambda m: m.graph.output[0].CopyFrom(hint("y", 1, [5, 5])),
    "a length of -1": lambda m: m.graph.input[0].CopyFrom(hint("x", 1, [-1])),
    "an output twice": lambda m: m.graph.output.append(m.graph.output[0]),
    "a hint for nothing": lambda m: m.graph.value_info.append(hint("ghost", 1, [3])),
    "a hint of a future dtype": lambda m: m.graph.value_info.append(hint("y", 99, [2])),
    "a weight twice": lambda m: m.graph.initializer.append(m.graph.initializer[0]),
    "a nameless weight": lambda m: m.graph.initializer.append(numpy_helper.from_array(np.ones(1))),
    "an unused future domain": lambda m: m.opset_import.add(domain="ai.onnx.ml", version=99),
    "no standard domain": lambda m: m.opset_import.pop(0),
    "a private note": lambda m: m.graph.node[0].attribute.append(helper.make_attribute("__a", 1)),
}


@pytest.mark.parametrize("quirk", QUIRKS.values(), ids=QUIRKS)
def test_a_file_is_judged_by_what_it_uses(quirk):
    quirk(proto := shift())
    assert answer(proto) == [4, 6]


def test_an_empty_auto_pad_is_the_default():
    body = 'r = Reshape(x, row)  p = MaxPool<auto_pad = "", kernel_shape = [1]>(r)  y = Squeeze(p)'
    assert answer(shift(body, row=[1, 1, 2])) == [1, 2]


def test_text_that_is_not_utf8():
    content = shift('["QQ"] RR = Add(x, w)  y = Identity(RR)').SerializeToString()
    for name in (b"QQ", b"RR", b"test", b"local"):
        assert answer(content.replace(name, b"\xff" * len(name))) == [4, 6]
    with pytest.raises(errors.InvalidGraph, match=r"\\xffdd.*no such operator"):
        answer(content.replace(b"Add", b"\xffdd"))


def test_an_attribute_without_a_type():
    proto = shift("y = Softmax<axis = 0>(x)")
    proto.graph.node[0].attribute[0].ClearField("type")
    with pytest.raises(errors.InvalidGraph, match="'axis' of node 'y' states no type"):
        answer(proto)


IMAGE = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4) / 8
WITHDRAWN = {
    "Scale<scale = 2.0>(x)": IMAGE * 2,
    "Affine<alpha = 2.0, beta = 1.0>(x)": IMAGE * 2 + 1,
    "ScaledTanh<alpha = 2.0, beta = 0.5>(x)": np.tanh(IMAGE / 2) * 2,
    "ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)": np.log1p(np.exp(IMAGE / 2)) * 2,
    "ImageScaler<scale = 2.0, bias = [1.0, 3.0]>(x)": IMAGE * 2 + np.float32([[[1]], [[3]]]),
    "Crop<border = [1, 0, 2, 1]>(x)": IMAGE[..., :2, 1:2],
    "Crop<border = [2, 1, 0, 0], scale = [1, 2]>(x)": IMAGE[..., 1:2, 2:],
    "DynamicSlice(x, one, three, three)": IMAGE[..., 1:3],
    "ThresholdedRelu(x)": IMAGE * (IMAGE > 1),
    "MemcpyToHost(x)": IMAGE,
    "MemcpyFromHost(x)": IMAGE,
}


def withdrawn(call):
    return model(f"(float[1, C, H, W] x) => (y) {{ y = {call} }}", 9, one=[1], three=[3])


@pytest.mark.parametrize("engine", ["tenure", pytest.param("onnxruntime", marks=pytest.mark.full)])
@pytest.mark.parametrize("call", WITHDRAWN)
def test_an_operator_that_the_standard_withdrew(call, engine):
    session = pytest.importorskip(engine).InferenceSession(withdrawn(call).SerializeToString())
    assert_close(session.run(None, {"x": IMAGE}), [WITHDRAWN[call]], tolerance=1e-6)


def test_a_crop_beyond_the_image():
    with pytest.raises(errors.Fail, match="within the image"):
        tenure.InferenceSession(withdrawn("Crop<border = [3, 0, 2, 0]>(x)")).run(None, {"x": IMAGE})


def calling(text, call="y = local.F(x, c)"):
    return with_functions(shift(call), function(text))


HOLDERS = {
    "a body": shift(BRANCHES),
    "an attribute": shift(
        "k = ConstantOfShape<value = float[1] {2}>(n)  a = Mul(x, k)  y = Add(a, k)", n=[2]
    ),
    "a function": calling(
        "F (x, c) => (y) { k = Constant<value = float[2] {3, 4}>()  y = Add(x, k) }"
    ),
    "a call": calling(
        "F <t> (x) => (y) { k = Constant<value: tensor = @t>()  y = Add(x, k) }",
        "y = local.F<t = float[2] {3, 4}>(x)",
    ),
    "a function's body": calling(f"F (x, c) => (y) {{ {BRANCHES} }}"),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_tensor_may_be_anywhere_and_its_data_too(holder, tmp_path):
    proto, path = onnx.ModelProto(), tmp_path / "m.onnx"
    proto.CopyFrom(HOLDERS[holder])
    assert answer(proto) == [4, 6]
    for tensor in _get_all_tensors(proto):  # only raw data is moved out
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    onnx.save(proto, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert answer(path) == [4, 6]


def sparse(name, length):
    values, places = numpy_helper.from_array(np.float32([4]), name), np.array([1])
    return helper.make_sparse_tensor(values, numpy_helper.from_array(places), [length])


def test_a_sparse_constant_in_a_function():
    proto = calling("F (x, c) => (y) { k = Constant<value_int = 0>()  y = Add(x, k) }")
    content = helper.make_attribute("sparse_value", sparse("k", 2))
    proto.functions[0].node[0].attribute[0].CopyFrom(content)
    assert answer(proto) == [1, 6]


@pytest.mark.parametrize(("length", "limit"), [(2**20, 2**20), (2**50, None)])
def test_a_sparse_weight_that_is_too_large(length, limit):
    proto = shift("y = Gather(huge, pair)", pair=[0, 1])
    proto.graph.sparse_initializer.append(sparse("huge", length))
    with pytest.raises(errors.ResourceExhausted, match=f"{4 * length:,} bytes"):
        tenure.InferenceSession(proto, memory_limit=limit)


@pytest.mark.full
def test_a_model_of_over_two_gibibytes(tmp_path):
    """One tensor is that large by itself, and the other lies beyond 4 GiB. The file has holes."""
    rows, width = 2**19 + 1, 1024
    proto = model("(int64[N] i) => (y) { r = Gather(table, i)  y = Add(r, bias) }")
    tensors = {"table": ((rows, width), 0), "bias": ((width,), 2**32 + 64)}
    with (tmp_path / "data").open("wb") as file:
        for name, (shape, offset) in tensors.items():
            length = 4 * np.prod(shape)
            tensor = proto.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=shape)
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in {"location": "data", "offset": offset, "length": length}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.seek(offset + length - 4 * width)
            file.write(np.arange(width, dtype=np.float32))
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    with tenure.InferenceSession(tmp_path / "m.onnx") as session:
        (y,) = session.run(None, {"i": np.array([0, rows - 1])})
    np.testing.assert_array_equal(y, np.outer([1, 2], range(width)))
