"""Checks of operators on low-bit weights. Only a node of an unusual form is rewritten."""

from typing import Literal

import onnx_ir as ir

from tenure.core.sizes import product
from tenure.graph.definitions.microsoft.signatures import (
    Count,
    Index,
    Int32,
    Malformed,
    Packed,
    Stored,
    spells,
)
from tenure.graph.definitions.microsoft.tensors import expect, rank_of
from tenure.graph.facts import dtype, facts
from tenure.graph.patch import Patch


@spells("MatMulNBits")
def matmul_n_bits(
    patch: Patch,
    a: Stored,
    b: Packed,
    scales: Stored,
    zero_points: ir.Value | None,
    g_idx: Int32 | None,
    bias: Stored | None,
    *,
    K: int,
    N: Count,
    block_size: Count,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> ir.Value | None:
    """Rewrite only a node with an empty `b` (an omitted projection) or a padded `g_idx`."""
    if K < 0:
        raise Malformed(f"its attribute 'K' must not be negative, but is {K}")
    if K == 0 or _is_empty(patch, b):
        a = expect(patch, "a", a, *[None] * (rank_of(a, 3) - 1), K)
        row = patch.constant(0, dtype(a)) if bias is None else expect(patch, "bias", bias, N)
        return patch.op("Expand", row, patch.sizes((*patch.lengths(a)[:-1], N)))
    if g_idx is not None and K % block_size and rank_of(g_idx, 0) == 1:
        (length,) = patch.lengths(g_idx)
        if not patch.assume.equal(length, K) and patch.assume.equal(length, K + -K % block_size):
            inputs = a, b, scales, zero_points, patch.slice(g_idx, 0, 0, K), bias
            return patch.like_root(inputs)[0]
    return None


def _is_empty(patch: Patch, x: ir.Value) -> bool:
    """Whether the plan may rely on `x` being empty. A symbolic length is assumed not to be 0."""
    if (axes := facts(x).shape) is None:
        return False
    return not patch.assume.at_least(product(axes), 1) and patch.assume.equal(product(axes), 0)


@spells("MatMulBnb4")
def matmul_bnb4(
    patch: Patch,
    a: Stored,
    b: Packed,
    absmax: Stored,
    *,
    K: Count,
    N: Count,
    block_size: Count,
    quant_type: Literal[0, 1],
    transB: Literal[1] = 1,
    training_mode: int = 0,  # only stops onnxruntime from caching the weights
) -> None: ...


@spells("GatherBlockQuantized")
def gather_block_quantized(
    patch: Patch,
    data: ir.Value,
    indices: Index,
    scales: Stored,
    zero_points: ir.Value | None,
    *,
    bits: Literal[2, 4, 8] = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> None: ...
