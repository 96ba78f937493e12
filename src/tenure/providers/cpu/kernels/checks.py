"""Kernels that check the values of a tensor."""

from tenure.core.dtypes import INT64
from tenure.jit.language import Index, Task, Tensor, kernel, loop
from tenure.providers.cpu.kernels.blocks import Block, rows_of_block


@kernel
def check_indices(task: Task, out: Tensor, indices: Tensor, length: Index, block: Block) -> None:
    """Copy `indices`, and fail on any that lies outside [0, length)."""
    for row, start, stop in rows_of_block(task.index, out.shape, block):
        for column in loop(start, stop):
            given = indices[*row, column].item()
            index = given.astype(INT64)
            task.fail_if((index < 0) | (index >= length), fault_value=index)
            out[*row, column].start[0] = given
