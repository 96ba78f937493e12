"""Operators on weights of a few bits. Their nodes stay, so these only check their signatures."""

from typing import Literal

import onnx_ir as ir

from tenure.graph.definitions.microsoft.signatures import (
    Count,
    Index,
    Int32,
    Packed,
    Stored,
    spells,
)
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
    K: Count,
    N: Count,
    block_size: Count,
    bits: Literal[2, 4, 8] = 4,
    accuracy_level: int = 0,
    weight_prepacked: Literal[0] = 0,
) -> None: ...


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
    training_mode: Literal[0] = 0,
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
