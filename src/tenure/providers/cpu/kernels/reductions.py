"""Reductions of an elementwise chain. A long one is cut into parts, which a second step joins."""

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tenure.core.dtypes import DType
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
    constant,
    kernel,
    lanes,
    loop,
    spans,
)
from tenure.providers.cpu.kernels.blocks import rows_of_block
from tenure.providers.cpu.kernels.formulas import Formula, larger, smaller


def _lowest(dtype: DType) -> float:
    return -math.inf if dtype.kind == "f" else np.iinfo(dtype).min


def _highest(dtype: DType) -> float:
    return math.inf if dtype.kind == "f" else np.iinfo(dtype).max


class Reducer(NamedTuple):
    combine: Callable[[Value, Value], Value] = operator.add
    neutral: Callable[[DType], float] = lambda _: 0
    prepare: Callable[[Value], Value] | None = None
    finish: Callable[[Value, Value], Value] | None = None  # of the total and the count


REDUCERS = {
    "ReduceL1": Reducer(prepare=abs),
    "ReduceL2": Reducer(prepare=lambda x: x * x, finish=lambda total, _: maths.sqrt(total)),
    "ReduceMax": Reducer(larger, _lowest),
    "ReduceMean": Reducer(finish=operator.truediv),
    "ReduceMin": Reducer(smaller, _highest),
    "ReduceProd": Reducer(operator.mul, lambda _: 1),
    "ReduceSum": Reducer(),
    "ReduceSumSquare": Reducer(prepare=lambda x: x * x),
}


@kernel
def reduce_along(
    task: Task,
    out: Tensor,
    operands: tuple[Tensor, ...],
    block: tuple[Index, Index],
    part: tuple[Index, Index],
    count: Index,
    *,
    formula: Formula,
    reducer: Reducer,
) -> None:
    """Vectors run along the last reduced axis.

    `out` is (parts, kept...) and each operand is (kept..., reduced...). `part` cuts the reduced.
    """
    for (number, *row), start, stop in rows_of_block(task.index, out.shape, block):
        for column in loop(start, stop):
            sources = [operand[*row, column] for operand in operands]
            total = _Total(reducer, out.dtype)
            for line, first, last in rows_of_block(number, sources[0].shape, part):
                for span in spans(first, last):
                    total.add(formula(task, span, [source[line] for source in sources]), span)
            whole = across_lanes(reducer.combine, total.value).lane(0)
            out[number, *row, column].start[0] = total.finished(whole, count)


@kernel
def reduce_across(
    task: Task,
    out: Tensor,
    operands: tuple[Tensor, ...],
    block: tuple[Index, Index],
    part: tuple[Index, Index],
    count: Index,
    *,
    formula: Formula,
    reducer: Reducer,
) -> None:
    """Vectors run along the last kept axis, which each operand has last, after the reduced."""
    for (number, *row), start, stop in rows_of_block(task.index, out.shape, block):
        sources = [operand[*row] for operand in operands]
        for span in spans(start, stop):
            total = _Total(reducer, out.dtype)
            for line, first, last in rows_of_block(number, sources[0].shape[:-1], part):
                for step in loop(first, last):
                    total.add(
                        formula(task, span, [source[*line, step] for source in sources]), span
                    )
            out[number, *row].store(span, total.finished(total.value, count))


class _Total(Variable):
    def __init__(self, reducer: Reducer, dtype: DType) -> None:
        self._reducer = reducer
        self._neutral = constant(reducer.neutral(dtype), dtype, lanes())
        super().__init__(self._neutral)

    def add(self, vector: Value, span: Span) -> None:
        prepare, combine = self._reducer.prepare, self._reducer.combine
        prepared = prepare(vector) if prepare else vector
        self.value = combine(self.value, span.keep(prepared, self._neutral))

    def finished(self, total: Value, count: Index) -> Value:
        finish = self._reducer.finish
        return finish(total, as_value(count).astype(total.dtype)) if finish else total
