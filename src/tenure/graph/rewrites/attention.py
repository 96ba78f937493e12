"""Recognises scaled dot-product attention, wherever the exporter put the scale."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from tenure.core.dtypes import SUMMED_IN_FLOAT32
from tenure.graph.facts import (
    about,
    dtype,
    has_one_reader,
    operands,
    produced_by,
    read,
    read_scalar,
    shape,
)
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Declined, Outcome, either_way, rewrite, scaled

_MILD_SCALES = 2.0**-10, 2.0**10  # moving one of these does not move where sums overflow by much


class _Logits(NamedTuple):
    """A softmax input: `scores`, some replaced by a `filler`, plus an `addend`."""

    scores: ir.Value
    addend: ir.Value | None
    choice: ir.Node | None = None  # the Where that picks the filler
    filler: ir.Value | None = None


@rewrite("MatMul")
def recognise_attention(node: ir.Node, patch: Patch) -> Outcome:
    """Match softmax(scale * queries @ keys + mask) @ values. Rounds differently."""
    weights, values = operands(node)
    guarded = _without_nan_guard(weights)
    softmax = produced_by("Softmax", guarded or weights)
    if softmax is None or dtype(values) not in SUMMED_IN_FLOAT32:
        return None
    logits = operands(softmax)[0]
    for match in _candidates(logits):
        scores, scale = _unscaled(match.scores)
        if (product := produced_by("MatMul", scores)) is None:
            continue
        if about(softmax).geometry.axis != len(shape(logits)) - 1:
            return Declined("the softmax is not over the keys")
        if any(len(shape(x)) < 2 for x in (*operands(product), values)):
            return Declined("an operand is a vector")
        if shape(scores) != shape(weights):
            return Declined("the mask broadcasts wider than the scores")
        readers_of_guarded = len(guarded.consumers()) + guarded.is_graph_output() if guarded else 2
        inner = scores, logits, weights, *(match.choice.outputs if match.choice else ())
        if readers_of_guarded != 2 or not all(map(has_one_reader, inner)):
            return Declined("something else reads the scores or the weights")
        (queries, query_scale), (keys, key_scale) = map(_unscaled, operands(product))
        return patch.op(
            "tenure::Attention",
            queries,
            keys,
            values,
            *_masks(match, patch),
            scale=scale * query_scale * key_scale,
            zero_nan=int(guarded is not None),
        )
    return None


def _candidates(logits: ir.Value) -> Iterator[_Logits]:
    for unmasked, addend in [(logits, None), *either_way(produced_by("Add", logits))]:
        yield _Logits(unmasked, addend)
        if choice := produced_by("Where", unmasked):
            _, if_true, if_false = operands(choice)
            yield _Logits(if_true, addend, choice, if_false)
            yield _Logits(if_false, addend, choice, if_true)


def _masks(logits: _Logits, patch: Patch) -> list[ir.Value]:
    """The operands `mask` and `visible`, as far as they are needed."""
    addends = [] if logits.addend is None or _is_zero(logits.addend) else [logits.addend]
    if logits.choice is None:
        return addends
    visible, if_true, _ = operands(logits.choice)
    if if_true is not logits.scores:
        visible = patch.op("Not", visible)
    type_ = dtype(logits.scores)
    mask = patch.op("Where", visible, patch.constant(0, type_), logits.filler)
    for addend in addends:
        mask = patch.op("Add", mask, addend)
    return [mask, patch.cast(visible, type_)]


def _without_nan_guard(weights: ir.Value) -> ir.Value | None:
    """Return x if `weights` is where(isnan(x), 0, x)."""
    if (where := produced_by("Where", weights)) is None:
        return None
    condition, replacement, x = operands(where)
    test = produced_by("IsNaN", condition)
    matches = test is not None and test.inputs[0] is x and read_scalar(replacement) == 0
    return x if matches and shape(x) == shape(weights) else None


def _unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    x, scale = scaled(value) or (value, math.nan)
    mild = _MILD_SCALES[0] <= abs(scale) <= _MILD_SCALES[1]
    return (x, scale) if mild and shape(x) == shape(value) else (value, 1.0)


def _is_zero(mask: ir.Value) -> bool:
    expansion = produced_by("Expand", mask)
    array = read(operands(expansion)[0] if expansion else mask)
    return array is not None and not array.any()
