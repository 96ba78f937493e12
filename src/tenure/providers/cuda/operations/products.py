"""Matrix products, on cuBLAS."""

from math import prod

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from tenure.core.sizes import Shape
from tenure.graph.facts import operands, shape
from tenure.providers.cuda.dtypes import FLOATS
from tenure.providers.cuda.gpu import Gpu
from tenure.providers.cuda.operations.table import operation


def _is_one_for_each_column(product: ir.Node, bias: Shape) -> bool:
    weights = shape(operands(product)[1])
    return len(weights) == 2 and bias == weights[1:]


@operation("MatMul", on=FLOATS, absorbs=["Add"], takes=_is_one_for_each_column)
def matmul(
    a: Tensor, b: Tensor, bias: Tensor | None = None, *, shape: tuple[int, ...], gpu: Gpu
) -> Tensor:
    # PyTorch may copy an operand that is strided, or that broadcasts over a stack of matrices.
    batch = prod(shape[:-2]) if b.ndim > 2 else 1
    copies = (
        max(x.numel(), batch * prod(x.shape[-2:]))
        for x in (a, b)
        if batch > 1 or not x.is_contiguous()
    )
    with gpu.reserving(sum(copies) * a.itemsize), gpu.precision(a.dtype):
        return a @ b if bias is None else functional.linear(a, b.T, bias)


def _unless_matrices(node: ir.Node) -> str | None:
    return None if len(shape(operands(node)[0])) == 2 else "its first operand is no matrix"


@operation("Gemm", on=FLOATS, refusal=_unless_matrices)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    gpu: Gpu,
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    if c is None:
        c, beta = a.new_empty(()), 0  # so that it is not read
    with gpu.precision(a.dtype):
        return torch.addmm(c, a, b, alpha=alpha, beta=beta)
