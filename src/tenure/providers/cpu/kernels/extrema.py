"""ArgMax and ArgMin along a short axis, such as that of classes."""

from tenure.jit.language import Task, Tensor, Variable, kernel, loop, select, spans, splat
from tenure.jit.maths import is_nan
from tenure.providers.cpu.kernels.blocks import Block, rows_of_block


@kernel
def search(task: Task, out: Tensor, x: Tensor, block: Block, *, largest: bool, last: bool) -> None:
    """Find the best choice in each column of `x`, (..., choices, columns). NaN beats any number."""
    for row, start, stop in rows_of_block(task.index, out.shape, block):
        for span in spans(start, stop):
            best, place = Variable(x[row][0].load(span)), Variable(splat(0))
            for choice in loop(1, x.shape[-2]):
                value = x[row][choice].load(span)
                a, b = (best.value, value) if last else (value, best.value)
                better = a > b if largest else a < b
                better |= is_nan(a) & ~is_nan(b)
                taken = ~better if last else better
                best.value = select(taken, value, best.value)
                place.value = select(taken, choice, place.value)
            out[row].store(span, place.value)
