"""Random nodes of the operators that ONNX's own cases cover poorly, against onnxruntime."""

import itertools

import numpy as np
import pytest

from tests.ops.single import f32, i8, i32, node, texts, u8
from tests.support import assert_close, normal

pytestmark = pytest.mark.full


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def codes(rng, *shape, dtype=np.uint8):
    return rng.integers(0, 256, shape).astype(dtype)


def window(rng):
    return {
        "strides": rng.integers(1, 3, 2).tolist(),
        "dilations": rng.integers(1, 3, 2).tolist(),
        "pads": rng.integers(0, 2, 4).tolist(),
    }


def quantize(rng):
    scales, zeros = f32(rng.uniform(0.01, 1, (3, 3))), codes(rng, 3, 3, dtype=np.int8)
    return node("QuantizeLinear-21", normal(rng, 3, 11) * 9, scales, zeros, block_size=4)


def dynamic_quantize(rng):
    return node("DynamicQuantizeLinear-11", normal(rng, 99) + pick(rng, -9, 0, 9), outputs=3)


def integer_matmul(rng):
    return node(
        "MatMulInteger-10", codes(rng, 2, 3, 600), codes(rng, 600, 5), codes(rng), codes(rng, 5)
    )


def qlinear_matmul(rng):
    a, b = (
        (codes(rng, 4, 30), f32(0.02), u8(120)),
        (codes(rng, 30, 5), f32(rng.random(5)), codes(rng, 5)),
    )
    return node("QLinearMatMul-10", *a, *b, f32(9), u8(99))


def qlinear_conv(rng):
    x = codes(rng, 2, 4, 7, 6), f32(0.02), codes(rng)
    weights = i8(rng.integers(-60, 60, (6, 2, 3, 2))), f32(rng.random(6)), i8([0] * 6)
    bias = i32(rng.integers(-999, 999, 6))
    return node("QLinearConv-10", *x, *weights, f32(3), u8(99), bias, group=2, **window(rng))


def to_strings(rng):
    x = pick(rng, f32, np.float64, i32)(normal(rng, 9) * 10.0 ** rng.integers(-9, 9))
    return node("Cast-21", x, to=8)


def stft(rng):
    signal = normal(rng, *pick(rng, (2, 40), (2, 40, 1)))
    return node("STFT-17", signal, 3, normal(rng, 10), 10, onesided=pick(rng, 0, 1))


def mel_weights(rng):
    edges = f32(rng.uniform(0, 300)), f32(rng.uniform(4000, 7900))
    return node("MelWeightMatrix-17", pick(rng, 8, 80), pick(rng, 64, 400), 16000, *edges)


def ngrams(rng):
    grams = [rng.permutation([*itertools.product(range(4), repeat=n)])[: 3 * n] for n in (1, 2, 3)]
    return node(
        "TfIdfVectorizer-9",
        rng.integers(0, 5, (3, 30)),
        pool_int64s=np.concatenate(grams, axis=None).tolist(),
        ngram_counts=[0, 3, 15],
        ngram_indexes=rng.permutation(18).tolist(),
        weights=rng.random(18).tolist(),
        mode=pick(rng, "TF", "IDF", "TFIDF"),
        min_gram_length=pick(rng, 1, 2),
        max_gram_length=pick(rng, 2, 3),
        max_skip_count=pick(rng, 0, 2),
    )


def normalize(rng):
    words = texts("Straße", "ΟΔΟΣ", "İI", "The", "ǅ", "ᾳß", "the")
    action, sensitive = pick(rng, "LOWER", "UPPER"), pick(rng, 0, 1)
    return node(
        "StringNormalizer-10",
        words,
        case_change_action=action,
        is_case_sensitive=sensitive,
        stopwords=["the"],
        locale="C.UTF-8",
    )


def top_k(rng):
    x = f32(rng.integers(0, pick(rng, 3, 99), (3, 60, 2)))
    return node("TopK-11", x, [pick(rng, 1, 5, 40)], axis=1, largest=pick(rng, 0, 1), outputs=2)


def unique(rng):
    x = f32(rng.integers(0, 2, (6, 3)))
    return node("Unique-11", x, sorted=pick(rng, 0, 1), outputs=4, **pick(rng, {}, {"axis": 0}))


def suppress(rng):
    boxes, scores = f32(rng.random((2, 200, 4))), f32(rng.integers(0, 9, (2, 3, 200)))
    limits = pick(rng, 3, 99), f32(rng.random()), f32(2)
    return node("NonMaxSuppression-11", boxes, scores, *limits, center_point_box=pick(rng, 0, 1))


def regions(rng):
    return f32(np.sort(rng.uniform(-4, 20, (5, 2, 2)), axis=1).reshape(5, 4))


def roi_align(rng):
    return node(
        "RoiAlign-16",
        normal(rng, 2, 3, 8, 7),
        regions(rng),
        rng.integers(0, 2, 5),
        coordinate_transformation_mode=pick(rng, "half_pixel", "output_half_pixel"),
        mode=pick(rng, "avg", "max"),
        output_height=2,
        output_width=3,
        sampling_ratio=pick(rng, 0, 2),
        spatial_scale=0.5,
    )


def roi_pool(rng):
    rois = f32(np.hstack([rng.integers(0, 2, (5, 1)), regions(rng)]))
    return node(
        "MaxRoiPool-7", normal(rng, 2, 3, 8, 7), rois, pooled_shape=[2, 3], spatial_scale=0.5
    )


def grid_sample(rng):
    return node(
        "GridSample-20",
        normal(rng, 2, 3, 5, 4),
        normal(rng, 2, 6, 7, 2) * 2,
        align_corners=pick(rng, 0, 1),
        mode=pick(rng, "nearest", "linear", "cubic"),
        padding_mode=pick(rng, "zeros", "border", "reflection"),
    )


def affine_grid(rng):
    size = [2, 1, *rng.integers(2, 5, 3)]
    return node("AffineGrid-20", normal(rng, 2, 3, 4), size, align_corners=pick(rng, 0, 1))


def deform(rng):
    x, weights, geometry = normal(rng, 2, 4, 6, 7), normal(rng, 6, 2, 2, 3), window(rng)
    windows = node("Conv", x, weights, group=2, **geometry).run().shape[2:]
    extras = normal(rng, 2, 24, *windows), normal(rng, 6), normal(rng, 2, 12, *windows)
    return node("DeformConv-19", x, weights, *extras, group=2, offset_group=2, **geometry)


def fold(rng):
    geometry = window(rng)
    count = node("Conv", normal(rng, 1, 1, 6, 7), normal(rng, 1, 1, 2, 3), **geometry).run().size
    return node("Col2Im-18", normal(rng, 2, 12, count), [6, 7], [2, 3], **geometry)


def lp_pool(rng):
    x, p = normal(rng, 2, 2, 6, 7), pick(rng, 1, 2, 3)
    return node("LpPool-18", x, kernel_shape=[2, 3], p=p, ceil_mode=pick(rng, 0, 1), **window(rng))


EXACT = [quantize, dynamic_quantize, integer_matmul, qlinear_matmul, qlinear_conv]
EXACT += [to_strings, normalize, top_k, unique, suppress, roi_pool]
ROUNDED = [stft, mel_weights, ngrams, roi_align, grid_sample, affine_grid, deform, fold, lp_pool]


@pytest.mark.parametrize("generate", EXACT + ROUNDED)
def test_same_results(generate):
    import onnxruntime

    for seed in range(30):
        example = generate(np.random.default_rng(seed))
        model = example.model
        model.ir_version = 10
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, example.feeds)
        actual = example.run() if example.outputs > 1 else [example.run()]
        assert_close(actual, expected, 1e-5 if generate in ROUNDED else 0)
