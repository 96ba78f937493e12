"""What the reference operators refuse, at load and when they run."""

import re

import pytest
from onnx import TensorProto

from tenure.core.errors import Fail, InvalidArgument
from tests.ops.single import Tensors, f32, f64, i32, node, texts, u8, zeros

IMAGE = zeros(1, 2, 3, 3)

BAD_INDICES = [
    (node("Gather", zeros(3), [0, 3]), "index 3 is out of range for axis 0 of length 3"),
    (node("Gather", zeros(3), -4), "it must lie in [-3, 2]"),
    (node("Gather", zeros(0), 0), "no index is allowed"),
    (node("Gather", zeros(0, 2), -(2**63), axis=1), f"index {-(2**63)}"),
    (node("GatherElements", zeros(1, 2), [[2]], axis=1), "axis 1 of length 2"),
    (node("GatherND", zeros(1, 2), [[-3]], batch_dims=1), "axis 1 of length 2"),
    (node("ScatterElements", zeros(2), [2], zeros(1)), "index 2"),
    (node("ScatterND", zeros(2, 2), [[0, 2]], zeros(1)), "axis 1 of length 2"),
    (node("ReverseSequence", zeros(2, 1), [3]), "[0, 2]"),
    (node("TensorScatter", zeros(1, 3, 1), zeros(1, 2, 1), [2]), "[0, 1]"),
    (node("MaxUnpool", zeros(1, 1, 1), [[[2]]], kernel_shape=[2]), "[0, 1]"),
    (node("RoiAlign", IMAGE, zeros(1, 4), [1]), "[0, 0]"),
    (node("MaxRoiPool", IMAGE, f32([[0, 0, 0, "nan", 1]]), pooled_shape=[1, 1]), "finite"),
    (node("GroupedMatMul", zeros(1, 1), zeros(2, 1, 1), [[-1]]), "[0, 1]"),
    (node("Pack", u8([4]), bits=2), "not below 4"),
    (node("SequenceAt", Tensors([zeros(1)]), 1), "sequence of 1"),
    (node("SequenceErase", Tensors([zeros(1)]), -2), "position -2"),
]

ZERO_DIVISORS = [
    node("Div", [1, 2], [1, 0]),
    node("Mod", i32(1), i32(0)),
    node("Mod-13", 1, 0, fmod=1),
    node("Pow", 0, -1),
]

BAD_ARGUMENTS = [
    (node("Add", f32(1), f64(1)), "float32, float64"),
    (node("Concat", f32([1]), [1], axis=0), "one type"),
    (node("Sum-7", zeros(2), zeros(1)), "before opset 8"),
    (node("Mod-13", f32(1), f32(1)), "fmod=1"),
    (node("PRelu", zeros(3), zeros(2)), "do not broadcast"),
    (node("Clip", zeros(2), zeros(2)), "single value"),
    (node("Softmax", f32(1)), "axis -1 is out of range"),
    (node("Dropout", zeros(1), f32(1), True), "ratio must lie in [0, 1)"),
    (node("ReduceSum", zeros(1), [1]), "axis 1 is out of range"),
    (node("ArgMax", zeros(0)), "no element"),
    (node("TopK", zeros(2), [3], outputs=2), "k is 3"),
    (node("TopK", zeros(2), [-1], outputs=2), "k is -1"),
    (node("Reshape", zeros(2), [-2]), "single -1"),
    (node("Reshape", zeros(2), [2, 0]), "does not have"),
    (node("Reshape", zeros(0), [0, -1]), "any length"),
    (node("Reshape", zeros(2), [0, -1], allowzero=1), "number of elements"),
    (node("Reshape", zeros(3), [2, -1]), "number of elements"),
    (node("Reshape", zeros(2), [[2]]), "list of integers"),
    (node("Flatten", zeros(2), axis=2), "out of range"),
    (node("Squeeze", zeros(2), [0]), "length 1"),
    (node("Unsqueeze", zeros(2), [0, -3]), "same axis twice"),
    (node("Transpose", zeros(2, 2), perm=[-1, 0]), "not a permutation"),
    (node("Expand", zeros(1), [-1]), "negative"),
    (node("Tile", zeros(2), [2, 2]), "one entry per axis"),
    (node("Split-13", zeros(3), outputs=2), "does not split"),
    (node("Split", zeros(3), [1, 1], outputs=2), "does not split"),
    (node("Split", zeros(5), num_outputs=4, outputs=4), "does not split"),
    (node("DepthToSpace", IMAGE, blocksize=2), "is not (N, C"),
    (node("SpaceToDepth", IMAGE, blocksize=2), "is not (N, C"),
    (node("Slice", zeros(2), [0], [1], [0], [0]), "zero"),
    (node("Slice", zeros(2), [0], [1, 1]), "same length"),
    (node("Pad", zeros(2), [1]), "two entries"),
    (node("Pad", zeros(2), [-2, -1]), "more than there is"),
    (node("Trilu", zeros(2)), "rank 2"),
    (node("GatherElements", zeros(1, 2), [[0], [0]], axis=1), "no longer"),
    (node("GatherND", zeros(2, 2), [[0]], batch_dims=1), "batch axes"),
    (node("GatherND", zeros(2), [[0, 0]]), "more axes"),
    (node("ScatterElements", zeros(2), [0, 1], zeros(1)), "updates must have shape (2,)"),
    (node("MatMul", zeros(2, 3), zeros(2, 3)), "(2, 3) and (2, 3)"),
    (node("Gemm", zeros(1, 1), zeros(1, 1), zeros(2)), "does not broadcast"),
    (node("Gemm-13", zeros(1, 1, 1), zeros(1, 1)), "before opset 29"),
    (node("Einsum", zeros(1, 2), zeros(2), equation="...i,...i"), "ellipsis"),
    (node("Conv", IMAGE, zeros(1, 3, 1, 1)), "has 2 channels"),
    (node("Conv", IMAGE, zeros(3, 1, 1, 1), group=2), "2 groups"),
    (node("Conv", IMAGE, zeros(2, 2, 1, 1), zeros(1)), "the bias"),
    (node("Conv", IMAGE, zeros(1, 2, 1, 1), kernel_shape=[2, 2]), "kernel_shape"),
    (node("ConvTranspose", IMAGE, zeros(2, 1, 1, 1), output_padding=[1, 1]), "output_padding"),
    (node("MaxPool", IMAGE, kernel_shape=[5, 5]), "larger than the padded input"),
    (node("BatchNormalization-15", IMAGE, *[zeros(2)] * 4, outputs=3), "only with training_mode"),
    (node("InstanceNormalization", IMAGE, zeros(1), zeros(2)), "scale must have shape (2,)"),
    (node("GroupNormalization", IMAGE, zeros(2), zeros(2), num_groups=3), "3 groups"),
    (node("LayerNormalization", zeros(2), zeros(2, 2)), "does not broadcast"),
    (node("Resize", zeros(2), None, f32([2]), [4]), "exactly one"),
    (node("Resize", zeros(2), None, f32([0])), "positive"),
    (node("Resize", zeros(0), None, None, [1]), "empty axis"),
    (node("Upsample-9", zeros(2), f32([0.5])), "1 or more"),
    (node("CastLike", f32(1), 1j), "complex128"),
    (node("Range", 0, 1, 0), "zero"),
    (node("Range", f32(0), f32("inf"), f32(1)), "no finite length"),
    (node("OneHot", [0], -1, [0, 1]), "negative"),
    (node("Cast", texts("1", "one"), to=TensorProto.FLOAT), "'one'"),
    (node("BitCast", f32(1), to=TensorProto.INT64), "32 bits"),
    (node("QuantizeLinear", zeros(1, 3), f32([1, 1])), "needs (3,)"),
    (node("DequantizeLinear", u8([[0] * 5]), f32([[1, 1]]), block_size=2), "needs (1, 3)"),
    (node("MatMulInteger", u8([[0]]), u8([[0]]), u8([1, 1])), "does not broadcast"),
    (node("DequantizePacked", u8([0]), format="gguf:q4_0", shape=[32]), "(18,)"),
    (node("Pack", u8([0]), bits=1, radix=2), "either bits"),
    (node("Unpack", u8([0]), 9, bits=1), "do not hold 9"),
    (node("STFT", zeros(1, 4), 1, zeros(5)), "longer than the signal"),
    (node("STFT", zeros(1, 4), 0), "frame_step must be positive"),
    (node("DFT", zeros(1, 4, 2), onesided=1), "complex signal"),
    (node("DFT", zeros(1, 4, 2), None, -1), "last axis"),
    (node("MelWeightMatrix", 4, 16, 8000, f32(0), f32(8000)), "half of sample_rate"),
    (node("SplitToSequence", zeros(3), [1, 1]), "does not split"),
    (node("StringNormalizer", texts(["a"], ["b"])), "(1, C)"),
    (node("Multinomial", f32([["-inf"]])), "finite"),
    (node("Det", zeros(2, 3)), "square"),
    (node("Col2Im", zeros(1, 4, 3), [3, 3], [2, 2]), "[2, 2] windows"),
    (node("GridSample", IMAGE, zeros(1, 1, 1, 3)), "does not fit"),
    (node("NonMaxSuppression", zeros(1, 1, 4), zeros(1, 1, 1), 1, f32(2)), "[0, 1]"),
]

UNSUPPORTED = [
    node("Cast", f32(1), to=TensorProto.COMPLEX64),
    node("DequantizePacked", u8([0] * 50), format="gguf:iq1_s", shape=[256]),
    node("Pad-18", zeros(2), [1, 1], mode="symmetric"),
    node("ScatterND-18", zeros(1), [[0]], zeros(1), reduction="sum"),
    node("Resize", zeros(1), None, f32([2]), mode="area"),
    node("Conv", IMAGE, IMAGE, auto_pad="SAME"),
    node("LpNormalization", zeros(1), p=3),
    node("ReduceSum", zeros(1), axes=[0]),
]


@pytest.mark.parametrize(("bad", "message"), BAD_INDICES, ids=str)
def test_index_out_of_range(bad, message):
    with pytest.raises(InvalidArgument, match=re.escape(message)):
        bad.run()


@pytest.mark.parametrize("bad", ZERO_DIVISORS, ids=str)
def test_integer_division_by_zero(bad):
    with pytest.raises(Fail, match="by zero"):
        bad.run()


@pytest.mark.parametrize(("bad", "message"), BAD_ARGUMENTS, ids=str)
def test_bad_argument(bad, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        bad.run()


@pytest.mark.parametrize("bad", UNSUPPORTED, ids=str)
def test_attribute_is_refused_before_running(bad):
    with pytest.raises(NotImplementedError, match="not supported"):
        bad.run()
