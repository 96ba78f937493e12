"""Nodes that are unsupported or malformed, and feeds that do not suit a node."""

from dataclasses import replace

import numpy as np
import pytest

import tenure
from tenure.errors import Fail, InvalidArgument, InvalidGraph, NotImplemented
from tests.graph.definitions.microsoft.nodes import Fed, node
from tests.support import CPU, REFERENCE


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def fed(*shape, dtype=np.float32):
    return Fed(ones(*shape, dtype=dtype))


def attention(*rest, **attributes):
    return node(
        "Attention", fed(2, 3, 4), ones(4, 12), ones(12), *rest, **{"num_heads": 2} | attributes
    )


def grouped(*rest, last=4, total=5, room=4, **attributes):
    inputs = fed(1, 1, 16), fed(1, 1, 8), fed(1, 1, 8), fed(1, 1, room, 8), fed(1, 1, room, 8)
    counts = Fed(np.int32([last])), Fed(np.array(total, np.int32))
    attributes = {"num_heads": 2, "kv_num_heads": 1} | attributes
    return node("GroupQueryAttention", *inputs, *counts, *rest, **attributes)


def n_bits(a=(2, 32), scales=(3, 2), *rest, **attributes):
    inputs = fed(*a), ones(3, 2, 8, dtype=np.uint8), ones(*scales), *rest
    return node("MatMulNBits", *inputs, **{"K": 32, "N": 3, "block_size": 16} | attributes)


def rotary(positions, **attributes):
    inputs = fed(1, 1, 16), Fed(np.int64(positions)), ones(9, 8), ones(9, 8)
    return node("RotaryEmbedding", *inputs, **attributes)


def embedding(token=0, segment=0, position=0):
    tokens, segments, positions = (Fed(np.int32([[0, n]])) for n in (token, segment, position))
    tables = ones(200, 4), ones(7, 4), ones(2, 4), ones(4), ones(4)
    return node("EmbedLayerNormalization", tokens, segments, *tables, None, positions)


def quantized_embedding(token):
    tables = (ones(*shape, dtype=np.uint8) for shape in [(200, 4), (7, 4), (2, 4), (4,), (4,)])
    grids = [ones()] * 5 + [ones(dtype=np.uint8)] * 5
    return node("QEmbedLayerNormalization", *embedding(token).inputs[:2], *tables, None, *grids)


def grouped_at(position):
    return grouped(ones(9, 4), ones(9, 4), Fed(np.int64([[position]])), do_rotary=1)


BAD_INDICES = [
    (embedding(token=-100), r"'input_ids' holds -100, but must lie in \[0, 199\]"),
    (embedding(token=200), r"'input_ids' holds 200, but must lie in \[0, 199\]"),
    (embedding(segment=-1), r"'segment_ids' holds -1, but must lie in \[0, 1\]"),
    (embedding(position=-7), r"'position_ids' holds -7, but must lie in \[0, 6\]"),
    (quantized_embedding(-100), "'input_ids' holds -100"),
    (rotary([[-1]]), r"'position_ids' holds -1, but must lie in \[0, 8\]"),
    (rotary([-1]), "'position_ids' holds -1"),
    (rotary([[2**32]]), "'position_ids' holds 4294967296"),
    (grouped_at(-1), "'position_ids' holds -1"),
    (attention(Fed(np.int32([3, -1]))), "'mask_index' holds -1"),
]
UNSUPPORTED = [
    (attention(do_rotary=1), "do_rotary=1 is not supported"),
    (attention(past_present_share_buffer=1), "past_present_share_buffer=1 is not supported"),
    (attention(None, None, None, np.int32(0)), "input 'past_sequence_length' is not supported"),
    (attention(colour=1), "attribute 'colour' is not supported"),
    (grouped(*[None] * 7, ones(8), ones(8)), "input 'q_norm_weight' is not supported"),
    (grouped(k_quant_type="PER_TENSOR"), "k_quant_type='PER_TENSOR' is not supported"),
    (grouped(outputs=(0, 3)), "output number 4 is not supported"),
    (node("FusedGemm", fed(1, 1), ones(1, 1), a=1), "attribute 'a' is not supported"),
    (grouped(causal=1.0), "causal=1.0 is not supported"),
    (n_bits(bits=3), "bits=3 is not supported"),
    (node("FusedConv", fed(1, 1, 3), ones(1, 1, 1), activation="Cos"), "activation='Cos' is not"),
    (node("SkipLayerNormalization", fed(2, 4), fed(2, 4), ones(4), outputs=(1,)), "number 2 is"),
    (node("com.microsoft.nchwc::ReorderInput", fed(1, 8, 2, 2)), "tied to the CPU.*_EXTENDED"),
    (node("com.ms.internal.nhwc::Conv", fed(1, 2, 2, 1), ones(1, 1, 1, 1)), "the original model"),
]
MALFORMED = [
    (
        node(
            "QAttention",
            fed(1, 1, 2, dtype=np.uint8),
            ones(2, 3, dtype=np.int8),
            ones(3),
            ones(),
            ones(),
            None,
            None,
            ones(dtype=np.uint8),
            num_heads=1,
        ),
        "zero_point",
    ),
    (node("BiasGelu", fed(4)), "input 'bias' is missing"),
    (node("Gelu", fed(4), fed(4)), "has 2 inputs, but takes at most 1"),
    (node("Gelu", fed(4, dtype=np.int32)), "input 'x' is int32, not float32 or"),
    (node("QuickGelu", fed(4), alpha="one"), "alpha='one' has the wrong type"),
    (node("Attention", fed(2, 3, 4), ones(4, 12)), "attribute 'num_heads' is missing"),
    (node("Attention", fed(3, 4), ones(4, 12), num_heads=1), "input 'x' has rank 2, not 3"),
    (attention(num_heads=0), "'num_heads' must be positive"),
    (attention(qkv_hidden_sizes=[2, 4, 6]), "the first two equal"),
    (grouped(num_heads=3, kv_num_heads=2), "not a multiple of kv_num_heads"),
    (grouped(do_rotary=1), "needs the inputs 'cos_cache'"),
    (grouped(local_window_size=2, causal=0), "local_window_size must be"),
    (node("FusedConv", fed(1, 1, 3), ones(1, 1, 1), activation="Clip"), "Clip's min and max"),
    (node("FusedGemm", fed(1, 1), ones(1, 1), transA=0.5), "transA"),
    (node("QLinearConcat", ones(), ones(dtype=np.uint8), fed(2), axis=0), "needs three inputs"),
]
MISFITS = [
    (node("BiasGelu", fed(2, 4), ones(1)), r"'bias' must have shape \(4,\), but the shape is \(1,"),
    (node("BiasSplitGelu", fed(1, 2, 3), ones(3)), "must have an even length"),
    (attention(num_heads=3), "must divide into 3 heads"),
    (attention(qkv_hidden_sizes=[4, 4, 6]), "must split into Q, K and V"),
    (attention(fed(2, 5, dtype=np.int32)), r"'mask' must have shape \(2, 3\)"),
    (attention(fed(3, dtype=np.int32)), "the length of its mask index"),
    (attention(None, fed(2, 2, 2, 1, 3)), r"'past' must have shape \(2, 2, 2, 1, 2\)"),
    (attention(None, None, fed(1, 1, 1, 3)), "'attention_bias' must have shape"),
    (grouped(last=-1), r"seqlens_k holds -1, but must lie in \[0, 4\]"),
    (grouped(last=5), r"seqlens_k holds 5, but must lie in \[0, 4\]"),
    (grouped(last=4, room=2), r"seqlens_k holds 4, but must lie in \[0, 2\]"),
    (grouped(total=0), "total_sequence_length is 0, but there are 1 new tokens"),
    (grouped(ones(3, 4), ones(3, 4), do_rotary=1), "index 4 .*out of range"),
    (grouped(ones(9, 5), ones(9, 5), do_rotary=1), "two elements for each column"),
    (rotary([[0]], rotary_embedding_dim=4, num_heads=2), "rotary_embedding_dim / 2 columns"),
    (n_bits((2, 32), (3, 2), None, np.full(32, -1, np.int32)), "must name blocks from 0 to 1"),
    (n_bits(a=(2, 31)), "does not suit K=32"),
    (n_bits(scales=(3, 1)), "'scales' must have 6 elements"),
    (n_bits((2, 32), (3, 2), None, np.full(32, 2, np.int32)), "must name blocks from 0 to 1"),
    (
        node(
            "GatherBlockQuantized", ones(4, 16, dtype=np.uint8), fed(2, dtype=np.int64), ones(4, 3)
        ),
        r"'scales' must have shape \(4, 1\)",
    ),
]


@pytest.mark.parametrize(("case", "cause"), UNSUPPORTED, ids=str)
def test_unsupported_nodes_are_refused_at_load(case, cause):
    with pytest.raises(NotImplemented, match=f"node 'it'.*{cause}"):
        tenure.InferenceSession(case.model())


@pytest.mark.parametrize(("case", "cause"), MALFORMED, ids=str)
def test_malformed_nodes_are_refused_at_load(case, cause):
    with pytest.raises(InvalidGraph, match=f"node 'it'.*{cause}"):
        tenure.InferenceSession(case.model())


@pytest.mark.parametrize("shapes", ["fixed", "open"])
@pytest.mark.parametrize(("case", "cause"), MISFITS, ids=str)
def test_inputs_that_do_not_fit_are_named(case, cause, shapes):
    with pytest.raises((Fail, InvalidArgument), match=cause):
        tenure.InferenceSession(case.model(shapes), providers=[REFERENCE]).run(None, case.feeds)


@pytest.mark.parametrize("provider", [REFERENCE, pytest.param(CPU, marks=pytest.mark.full)])
@pytest.mark.parametrize(("case", "cause"), BAD_INDICES, ids=str)
def test_no_index_counts_from_the_end(case, cause, provider):
    with pytest.raises(InvalidArgument, match=f"node 'it'.*{cause}"):
        tenure.InferenceSession(case.model("open"), providers=[provider]).run(None, case.feeds)


@pytest.mark.parametrize("last", [-1, -(2**31), 5, 2**31 - 1])
def test_the_cache_kernel_checks_each_length(last):
    case = replace(grouped(last=last), outputs=(1,))
    with pytest.raises(InvalidArgument, match=f"seqlens_k holds {last}, but"):
        tenure.InferenceSession(case.model(), providers=[CPU]).run(None, case.feeds)
