"""Small inputs that ask for huge tensors are refused before anything is allocated."""

import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from tenure.core.budget import limited_to
from tenure.core.errors import ResourceExhausted
from tests.ops.single import Tensors, f32, i64, node, texts, u8, zeros

LIMIT, LONG, HUGE = 1 << 20, 4096, 1 << 40
ROW, COLUMN, PIXEL = zeros(1, LONG), zeros(LONG, 1), zeros(1, 1, 1, 1)
BYTE_ROW, BYTE_COLUMN, BYTE = u8(ROW), u8(COLUMN), u8(PIXEL)
WIDE_PADS = [LONG] * 4


def blank_picture():
    Image.new("1", (LONG, LONG)).save(file := io.BytesIO(), "PNG")
    return np.frombuffer(file.getvalue(), np.uint8)


GREEDY = [
    *(node(name, ROW, COLUMN) for name in ("Add", "Div", "Mod", "Pow", "Max", "Mean", "Less")),
    node("BitShift", BYTE_ROW, BYTE_COLUMN, direction="LEFT"),
    node("BitwiseOr", BYTE_ROW, BYTE_COLUMN),
    node("Where", True, ROW, COLUMN),
    node("ConstantOfShape", [HUGE, HUGE]),
    node("Range", 0, HUGE, 1),
    node("OneHot", [0], HUGE, f32([0, 1])),
    node("Expand", f32(1), [HUGE, HUGE]),
    node("Tile", ROW, [HUGE, 1]),
    node("Concat", *[ROW] * 100, axis=0),
    node("ConcatFromSequence", Tensors([ROW] * 100), axis=0),
    node("Split", zeros(1), num_outputs=HUGE),
    node("SplitToSequence", zeros(HUGE, 0)),
    node("Pad", ROW, [HUGE, 0, 0, 0]),
    node("Pad", ROW, [HUGE, 0, 0, 0], mode="edge"),
    node("Gather", ROW, i64(COLUMN)),
    node("GatherND", ROW, i64(COLUMN)),
    node("ReduceSum", zeros(HUGE, 0), [1]),
    node("GlobalAveragePool", zeros(HUGE, 1, 0)),
    node("GlobalMaxPool", zeros(HUGE, 1, 0)),
    node("GlobalLpPool", zeros(HUGE, 1, 0)),
    node("Det", zeros(HUGE, 0, 0)),
    node("MatMul", COLUMN, ROW),
    node("Gemm", COLUMN, ROW),
    node("Einsum", ROW, COLUMN, equation="ai,jb->ij"),
    node("Einsum", ROW, COLUMN, equation="...,..."),
    node("MatMulInteger", BYTE_COLUMN, BYTE_ROW),
    node("GroupedMatMul", zeros(1, 1), ROW[None], i64(ROW)),
    node("LinearAttention", *[ROW[None]] * 3, q_num_heads=1, kv_num_heads=1, update_rule="linear"),
    node("Conv", PIXEL, PIXEL, pads=WIDE_PADS),
    node("Conv", ROW[None], COLUMN[..., None]),
    node("ConvInteger", BYTE, BYTE, pads=WIDE_PADS),
    node("ConvTranspose", PIXEL, PIXEL, output_shape=[LONG, LONG]),
    node("Col2Im", zeros(1, 1, 1), [LONG, LONG], [1, 1], strides=[LONG, LONG]),
    node("MaxPool", PIXEL, kernel_shape=[LONG, LONG], auto_pad="SAME_UPPER"),
    node("AveragePool", PIXEL, kernel_shape=[1, 1], pads=WIDE_PADS),
    node("LpPool", PIXEL, kernel_shape=[1, 1], pads=WIDE_PADS),
    node("MaxUnpool", PIXEL, i64(PIXEL), kernel_shape=[LONG, LONG]),
    node("Resize", PIXEL, None, None, [1, 1, LONG, LONG]),
    node("Upsample-9", PIXEL, f32([1, 1, 1, HUGE]), mode="linear"),
    node("AffineGrid", zeros(1, 2, 3), [1, 1, LONG, LONG]),
    node("GridSample", COLUMN[None], COLUMN[None]),
    node("RoiAlign", PIXEL, zeros(1, 4), [0], output_height=HUGE),
    node("RoiAlign", PIXEL, f32([[0, 0, 1, HUGE]]), [0]),
    node("MaxRoiPool", PIXEL, zeros(1, 5), pooled_shape=[LONG, LONG]),
    node("DFT", zeros(1, 1, 1), HUGE),
    node("STFT", ROW, 1, None, LONG // 2),
    node("MelWeightMatrix", HUGE, 16, 8000, f32(0), f32(4000)),
    node("RandomNormal", shape=[HUGE]),
    node("RandomUniform", shape=[HUGE]),
    node("Multinomial", zeros(1, 1), sample_size=HUGE),
    node("StringConcat", texts("a" * LONG), texts(*"b" * LONG)),
    node("StringSplit", texts("a " * LONG, *"b" * LONG)),
    node(
        "TfIdfVectorizer",
        [1],
        mode="TF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=[HUGE],
        pool_int64s=[1],
    ),
    node("ImageDecoder", blank_picture()),
]


@pytest.mark.parametrize("greedy", GREEDY, ids=str)
def test_refused_before_allocating(greedy):
    tracemalloc.start()
    try:
        with limited_to(LIMIT), pytest.raises(ResourceExhausted):
            greedy.run()
        assert tracemalloc.get_traced_memory()[1] < 4 * LIMIT
    finally:
        tracemalloc.stop()
