"""Matrix products and convolutions, with the transposes and activations fused into them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

import onnx_ir as ir

from tenure.core.dtypes import FLOAT32
from tenure.graph.definitions.microsoft.signatures import AnyReal, Malformed, Real, spells
from tenure.graph.definitions.microsoft.tensors import (
    biased,
    expect,
    rank_of,
    to_channels_first,
    to_channels_last,
)
from tenure.graph.facts import facts
from tenure.graph.patch import Patch

_ConvActivation: TypeAlias = Literal[
    "", "Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"
]
_GemmActivation: TypeAlias = Literal[
    "",
    "Celu",
    "Elu",
    "HardSigmoid",
    "LeakyRelu",
    "Relu",
    "Selu",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Tanh",
    "ThresholdedRelu",
]
_PARAMETERS = {"Clip": ("min", "max"), "HardSigmoid": ("alpha", "beta"), "LeakyRelu": ("alpha",)}


@spells("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    patch: Patch,
    a: AnyReal,
    b: AnyReal,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> ir.Value:
    a, b = _arranged(patch, a, transA, transBatchA), _arranged(patch, b, transB, transBatchB)
    return patch.scaled(patch.op("MatMul", a, b), alpha)


def _arranged(patch: Patch, x: ir.Value, flip: int, rows_first: int) -> ir.Value:
    """Transpose an operand. With `rows_first`, its batch axes lie between rows and columns."""
    if not flip and not rows_first:
        return x
    if (known := facts(x).shape) is None:
        equation = f"{'i...j' if rows_first else '...ij'}->{'...ji' if flip else '...ij'}"
        return patch.op("Einsum", x, equation=equation)
    if rows_first and len(known) < 3:
        raise Malformed(f"transBatch needs batch axes, but an input has rank {len(known)}")
    order = [*range(len(known))]
    if rows_first:
        order = [*order[1:-1], 0, order[-1]]
    if flip:
        order[-2:] = reversed(order[-2:])
    return patch.op("Transpose", x, perm=order) if len(order) > 1 else x


@spells("GemmFastGelu")
def gemm_fast_gelu(patch: Patch, x: Real, weights: Real, bias: Real | None) -> ir.Value:
    product = biased(patch, patch.op("MatMul", x, weights), bias)
    return patch.op("Gelu", product, approximate="tanh")


@spells("FusedGemm")
def fused_gemm(
    patch: Patch,
    a: AnyReal,
    b: AnyReal,
    c: AnyReal | None,
    *,
    activation: _GemmActivation = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **others: Annotated[Any, "Gemm"],
) -> ir.Value:
    result = patch.op("Gemm", a, b, c, **others)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {name: value for name, value in given.items() if value is not None}
    return patch.op(activation, result, **parameters) if activation else result


@spells("FusedConv")
def fused_conv(
    patch: Patch,
    x: AnyReal,
    weights: AnyReal,
    bias: AnyReal | None,
    addend: AnyReal | None,
    *,
    activation: _ConvActivation = "",
    activation_params: tuple[float, ...] = (),
    **window: Annotated[Any, "Conv"],
) -> ir.Value:
    result = patch.op("Conv", x, weights, bias, **window)
    if addend is not None:
        if facts(result).shape is not None:
            addend = expect(patch, "addend", addend, *patch.lengths(result))
        result = patch.op("Add", result, addend)
    return _activated(patch, result, activation, activation_params) if activation else result


def _activated(patch: Patch, x: ir.Value, activation: str, parameters: Sequence[float]) -> ir.Value:
    names = _PARAMETERS.get(activation, ())
    if names and len(parameters) != len(names):
        raise Malformed(f"activation_params must hold {activation}'s {' and '.join(names)}")
    if activation == "Clip":
        bounds = (patch.constant(bound, facts(x).dtype or FLOAT32) for bound in parameters)
        return patch.op("Clip", x, *bounds)
    return patch.op(activation, x, **dict(zip(names, parameters, strict=False)))


@spells("NhwcConv")
def channels_last_conv(
    patch: Patch,
    x: AnyReal,
    weights: AnyReal,
    bias: AnyReal | None,
    **window: Annotated[Any, "Conv"],
) -> ir.Value:
    """Convolve an input and weights that both have their channels last."""
    weights = to_channels_first(patch, "weights", weights)
    x = to_channels_first(patch, "x", expect(patch, "x", x, *[None] * rank_of(weights, 4)))
    return to_channels_last(patch, patch.op("Conv", x, weights, bias, **window), x)


@spells("NhwcMaxPool")
def channels_last_max_pool(
    patch: Patch, x: ir.Value, **window: Annotated[Any, "MaxPool"]
) -> ir.Value:
    x = to_channels_first(patch, "x", x)
    return to_channels_last(patch, patch.op("MaxPool", x, **window), x)
