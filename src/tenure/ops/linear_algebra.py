"""Products of matrices and tensors."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

import numpy as np

from tenure.core.budget import afford
from tenure.core.dtypes import FLOAT64, Array
from tenure.core.errors import InvalidArgument
from tenure.ops.arguments import (
    broadcast_shape,
    check_broadcasts_to,
    check_same_dtype,
    check_shape,
    distinct,
)
from tenure.ops.precision import is_integer, narrow, widen
from tenure.ops.registry import reference


@reference("MatMul")
def matmul(a: Array, b: Array) -> Array:
    check_same_dtype(a, b)
    return narrow(product(widen(a), widen(b)), a)


def product(a: Array, b: Array) -> Array:
    """Compute `a @ b`, without visiting each of a huge batch of empty matrices as NumPy would."""
    afford(shape := product_shape(a, b), a.dtype)
    return a @ b if a.size and b.size else np.zeros(shape, a.dtype)


def product_shape(a: Array, b: Array) -> tuple[int, ...]:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied as matrices")
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return broadcast_shape(a.shape[:-2], b.shape[:-2]) + a.shape[-2:-1] + columns


@reference("Gemm", since=29)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    """alpha * a @ b + beta * c, where `a` may have any rank. With beta 0, `c` is not read."""
    check_same_dtype(a, b, c)
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, but has shape {b.shape}")
    left = a.mT if transA and a.ndim > 1 else a
    result = _scaled(matmul(widen(left), widen(b.T if transB else b)), alpha)
    if c is not None:
        check_broadcasts_to("C", c, result.shape)
        if beta:
            result = result + _scaled(widen(c), beta)
    return narrow(result, a)


class _GemmAttributes(TypedDict, total=False):
    alpha: float
    beta: float
    transA: int
    transB: int


@reference("Gemm", since=7)
def gemm_7(a: Array, b: Array, c: Array | None = None, **given: Unpack[_GemmAttributes]) -> Array:
    if a.ndim != 2:
        raise ValueError(f"A must be a matrix before opset 29, but has shape {a.shape}")
    return gemm(a, b, c, **given)


def _scaled(x: Array, factor: float) -> Array:
    if is_integer(x) and float(factor).is_integer():  # float64 would lose the low bits
        return np.asarray(x * narrow(int(factor), x))
    return np.asarray(x * factor)


@reference("GroupedMatMul", since=29)
def grouped_matmul(
    x: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int = 0
) -> Array:
    """Multiply rows by their groups' matrices. ONNX's function body would copy one per row."""
    check_same_dtype(x, weights, bias)
    if (x.ndim, weights.ndim, groups.ndim) != (2, 3, 2) or len(groups) != len(x):
        raise ValueError("its inputs must be (M, K), a stack of matrices, and (M, selections)")
    if np.any((groups < 0) | (groups >= len(weights))):
        raise InvalidArgument(f"group_indices must lie in [0, {len(weights) - 1}]")
    matrices = weights.mT if transB else weights
    if bias is not None:
        check_shape("the bias", bias, matrices.shape[::2])
    afford((*groups.shape, matrices.shape[2]), x.dtype)
    result = np.empty((*groups.shape, matrices.shape[2]), x.dtype)
    for group in distinct(groups):
        rows, selections = np.nonzero(groups == group)
        product = matmul(widen(x[rows]), widen(matrices[group]))
        result[rows, selections] = product if bias is None else product + widen(bias[group])
    return result


@reference("Einsum", since=12)
def einsum(*inputs: Array, equation: str) -> Array:
    check_same_dtype(*inputs)
    equation = equation.replace(" ", "")
    terms = equation.partition("->")[0].split(",")
    if len(terms) != len(inputs):
        raise ValueError(f"{equation!r} has {len(terms)} terms for {len(inputs)} inputs")
    for term, x in zip(terms, inputs, strict=True):
        labels = len(term.replace("...", ""))
        if labels > x.ndim or (labels < x.ndim and "..." not in term):
            raise ValueError(f"the term {term!r} does not suit an input of shape {x.shape}")
    ellipsis_ranks = {
        x.ndim - len(term.replace("...", ""))
        for term, x in zip(terms, inputs, strict=True)
        if "..." in term
    }
    if len(ellipsis_ranks) > 1:
        raise ValueError(f"each ellipsis in {equation!r} must stand for the same number of axes")
    afford(_einsum_lengths(equation, inputs), inputs[0].dtype)
    return narrow(np.einsum(equation, *map(widen, inputs), optimize=True), inputs[0])


def _einsum_lengths(equation: str, inputs: Sequence[Array]) -> list[int]:
    """The lengths of the result's axes, in any order."""
    given, arrow, result = equation.partition("->")
    lengths: dict[str, int] = {}
    stretched = []
    for term, x in zip(given.split(","), inputs, strict=True):
        head, _, tail = term.partition("...")
        stretched.append(x.shape[len(head) : x.ndim - len(tail)])
        named = *zip(head, x.shape, strict=False), *zip(tail[::-1], x.shape[::-1], strict=False)
        lengths |= {label: n for label, n in named if lengths.get(label, 1) == 1}
    kept = [
        n for label, n in lengths.items() if (label in result if arrow else given.count(label) == 1)
    ]
    return [*kept, *broadcast_shape(*stretched)]


@reference("Det", since=11)
def det(x: Array) -> Array:
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"the input must be square matrices, but has shape {x.shape}")
    afford(x.shape[:-2], FLOAT64)
    return narrow(np.linalg.det(x.astype(FLOAT64)), x)
