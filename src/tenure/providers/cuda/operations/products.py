"""Matrix products, on cuBLAS, and fused attention."""

import onnx_ir as ir
import torch
from torch import Tensor
from torch.nn import functional

from tenure.core.sizes import Shape
from tenure.graph.facts import operands, shape
from tenure.providers.cuda.dtypes import FLOATS, widened
from tenure.providers.cuda.operations.table import operation

# Fused kernels round the weights of attention to a narrow type. Over fewer keys, that shows.
_FEWEST_NARROW_KEYS = 16


def _is_one_for_each_column(product: ir.Node, bias: Shape) -> bool:
    weights = shape(operands(product)[1])
    return len(weights) == 2 and bias == weights[1:]


@operation("MatMul", on=FLOATS, absorbs=["Add"], takes=_is_one_for_each_column)
def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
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
) -> Tensor:
    a, b = a.T if transA else a, b.T if transB else b
    if c is None:
        return torch.addmm(a.new_empty(()), a, b, alpha=alpha, beta=0)  # which does not read it
    return torch.addmm(c, a, b, alpha=alpha, beta=beta)


@operation("tenure::Attention", on=FLOATS)
def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    visible: Tensor | None = None,
    *,
    scale: float,
    zero_nan: int,
    shape: tuple[int, ...],
) -> Tensor:
    """PyTorch's fused kernels hide no score, swallow NaN, and give zeros to a query with no key."""
    *batch, count, _ = shape
    is_precise = keys.itemsize > 2 or keys.shape[-1] >= _FEWEST_NARROW_KEYS
    can_fuse = visible is None and keys.numel() and is_precise
    if can_fuse and _are_tame(queries, keys, values, *[] if mask is None else [mask.amax(-1)]):
        # They also want all operands of one rank and one batch.
        q, k, v = (x.expand(*batch, *x.shape[-2:]) for x in (queries, keys.mT, values))
        whole_mask = None if mask is None else mask.expand(*batch, count, keys.shape[-1])
        return functional.scaled_dot_product_attention(q, k, v, whole_mask, scale=scale)
    scores = widened(queries) @ widened(keys) * scale
    if visible is not None:
        scores = scores.masked_fill(visible == 0, 0)
    weights = (scores if mask is None else scores + mask).softmax(-1)
    return ((weights.nan_to_num(0) if zero_nan else weights) @ widened(values)).to(values.dtype)


def _are_tame(*tensors: Tensor) -> bool:
    """Whether their squares have a finite sum, so that no score can overflow either."""
    wide = torch.promote_types(tensors[0].dtype, torch.float32)
    norms = [torch.linalg.vector_norm(x, dtype=wide) for x in tensors]
    return bool(torch.stack(norms).square().sum().isfinite())
