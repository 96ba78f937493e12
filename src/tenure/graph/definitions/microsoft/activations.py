"""GELU and its variants, with the biases that are fused into them."""

import onnx_ir as ir

from tenure.graph.definitions.microsoft.signatures import AnyReal, Real, spells
from tenure.graph.definitions.microsoft.tensors import biased, expect, require
from tenure.graph.patch import Patch


@spells("Gelu")
def gelu(patch: Patch, x: AnyReal) -> ir.Value:
    return patch.op("Gelu", x)


@spells("BiasGelu")
def bias_gelu(patch: Patch, x: AnyReal, bias: AnyReal) -> ir.Value:
    return patch.op("Gelu", biased(patch, x, bias))


@spells("FastGelu")
def fast_gelu(patch: Patch, x: AnyReal, bias: AnyReal | None) -> ir.Value:
    return patch.op("Gelu", biased(patch, x, bias), approximate="tanh")


@spells("QuickGelu")
def quick_gelu(patch: Patch, x: AnyReal, *, alpha: float = 1.702) -> ir.Value:
    return patch.op("Swish", x, alpha=alpha)


@spells("BiasAdd")
def bias_add(patch: Patch, x: Real, bias: Real, skip: Real) -> ir.Value:
    x = expect(patch, "x", x, None, None, None)
    skip = expect(patch, "skip", skip, *patch.lengths(x))
    return patch.op("Add", biased(patch, x, bias), skip)


@spells("BiasSplitGelu")
def bias_split_gelu(patch: Patch, x: Real, bias: Real) -> ir.Value:
    x = expect(patch, "x", biased(patch, x, bias), None, None, None)
    width = patch.lengths(x)[-1]
    x = require(patch, x, width % 2, "the last axis of its input must have an even length")
    signal, gate = patch.split(x, -1, width // 2, width // 2)
    return patch.op("Mul", signal, patch.op("Gelu", gate))
