"""The key-value cache of a decoder whose sequences differ in length."""

from tenure.jit.language import Index, Task, Tensor, constant, kernel, lanes, maximum, spans, when
from tenure.providers.cpu.kernels.blocks import Block, rows_of_block


@kernel
def extend_cache(
    task: Task,
    out: Tensor,
    past: Tensor,
    new: Tensor,
    lasts: Tensor,
    most: Index,
    block: Block,
) -> None:
    """Join `past` and `new` rows, padded with zeros. Fail if a sequence ends beyond `most`."""
    count = new.shape[2]
    for (sequence, head, position), first, stop in rows_of_block(task.index, out.shape, block):
        last = lasts[sequence].item()
        valid = (last >= 0) & (last <= most)
        task.fail_if(~valid, fault_value=last)
        with when(valid):
            target = out[sequence, head, position]
            among_new = position - maximum(last + 1 - count, 0)
            with when(among_new < 0):
                for span in spans(first, stop):
                    target.store(span, past[sequence, head, position].load(span))
            with when((among_new >= 0) & (among_new < count)):
                for span in spans(first, stop):
                    target.store(span, new[sequence, head, among_new].load(span))
            with when(among_new >= count):
                for span in spans(first, stop):
                    target.store(span, constant(0, out.dtype, lanes()))
