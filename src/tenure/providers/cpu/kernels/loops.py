"""Kernels that make one pass over their output: elementwise chains, copies, gathers, ranges."""

from tenure.core.dtypes import INT64
from tenure.jit.language import (
    Index,
    Task,
    Tensor,
    kernel,
    lane_numbers,
    select,
    spans,
    when,
)
from tenure.providers.cpu.kernels.blocks import rows_of_block
from tenure.providers.cpu.kernels.formulas import Formula


@kernel
def elementwise(
    task: Task,
    out: Tensor,
    operands: tuple[Tensor, ...],
    block: tuple[Index, Index],
    *,
    formula: Formula,
) -> None:
    """All tensors have one shape, and any strides."""
    for row, start, stop in rows_of_block(task.index, out.shape, block):
        target, sources = out[row], [operand[row] for operand in operands]
        for span in spans(start, stop):
            target.store(span, formula(task, span, sources))


@kernel
def gather(
    task: Task, out: Tensor, table: Tensor, indices: Tensor, block: tuple[Index, Index]
) -> None:
    """out[i, j, :] = table[i, indices[j], :], where a negative index counts from the end."""
    length = table.shape[1]
    for (i, j), start, stop in rows_of_block(task.index, out.shape, block):
        given = indices[j].item().astype(INT64)
        index = select(given < 0, given + length, given)
        valid = (index >= 0) & (index < length)
        task.fail_if(~valid, culprit=given)
        with when(valid):
            target, source = out[i, j], table[i, index]
            for span in spans(start, stop):
                target.store(span, source.load(span))


@kernel
def arange(task: Task, out: Tensor, first: Index, step: Index, block: tuple[Index, Index]) -> None:
    for _, start, stop in rows_of_block(task.index, out.shape, block):
        for span in spans(start, stop):
            out.store(span, ((lane_numbers() + span.start) * step + first).astype(out.dtype))
