"""Kernels that make several passes over each row while it is in cache: norms and softmax."""

import math
import operator
from collections.abc import Callable, Iterator

from tenure.core.dtypes import FLOAT32
from tenure.jit import maths
from tenure.jit.language import (
    Index,
    Span,
    Task,
    Tensor,
    Value,
    Variable,
    across_lanes,
    as_value,
    kernel,
    loop,
    maximum,
    minimum,
    multiply_add,
    spans,
    splat,
    unravel,
)
from tenure.providers.cpu.kernels.blocks import count
from tenure.providers.cpu.kernels.formulas import Formula


@kernel
def normalize(
    task: Task,
    out: Tensor,
    x: Tensor,
    operands: tuple[Tensor, ...],
    height: Index,
    *,
    epilogue: Formula,
    epsilon: float,
    centre: bool,
) -> None:
    length = x.shape[-1]
    share = 1 / as_value(length).astype(FLOAT32)
    for row in _rows(task, x, height):
        line = x[row]
        mean = _sum(length, line.load) * share if centre else splat(0.0)
        # A large mean is only roughly known. What is left of it is measured, and taken off too.
        rest, squares = Variable(splat(0.0)), Variable(splat(0.0))
        for span in spans(length):
            deviation = span.keep(line.load(span) - mean, 0.0)
            rest.value += deviation
            squares.value = multiply_add(deviation, deviation, squares.value)
        error = across_lanes(operator.add, rest.value) * share if centre else splat(0.0)
        variance = maximum(across_lanes(operator.add, squares.value) * share - error * error, 0.0)
        gain = 1 / maths.sqrt(variance + epsilon)
        target, sources = out[row], [operand[row] for operand in operands]
        for span in spans(length):
            target.store(
                span, epilogue(task, span, sources, (line.load(span) - mean - error) * gain)
            )


@kernel
def softmax(
    task: Task,
    out: Tensor,
    x: Tensor,
    operands: tuple[Tensor, ...],
    height: Index,
    *,
    epilogue: Formula,
    logarithm: bool,
) -> None:
    length = x.shape[-1]
    for row in _rows(task, x, height):
        line, target, sources = x[row], out[row], [operand[row] for operand in operands]
        peaks, totals = Variable(splat(-math.inf)), Variable(splat(0.0))
        for span in spans(length):
            peaks.value = maximum(peaks.value, span.keep(line.load(span), -math.inf))
        peak = across_lanes(maximum, peaks.value)
        for span in spans(length):
            weights = maths.decay(line.load(span) - peak)
            target.store(span, weights)
            totals.value += span.keep(weights, 0.0)
        total = across_lanes(operator.add, totals.value)
        scale = maths.log(total) if logarithm else 1 / total
        for span in spans(length):
            result = line.load(span) - peak - scale if logarithm else target.load(span) * scale
            target.store(span, epilogue(task, span, sources, result))


def _rows(task: Task, x: Tensor, height: Index) -> Iterator[tuple[Index, ...]]:
    leading = x.shape[:-1]
    for row in loop(task.index * height, minimum((task.index + 1) * height, count(leading))):
        yield unravel(row, leading)


def _sum(length: Index, load: Callable[[Span], Value]) -> Value:
    total = Variable(splat(0.0))
    for span in spans(length):
        total.value += span.keep(load(span), 0.0)
    return across_lanes(operator.add, total.value)
