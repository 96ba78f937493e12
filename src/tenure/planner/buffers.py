"""Decides, once for all runs, which tensors share memory."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import count

from tenure.core.sizes import estimate
from tenure.plan.steps import Buffer, Fed, Phases, Result, Returned, Step, Temporary
from tenure.plan.views import Operand, View


def assign_memory(
    buffers: Sequence[Buffer], steps: Sequence[Step], outputs: Collection[Operand]
) -> tuple[Buffer, ...]:
    """Give each temporary a slot, make results of those that are whole outputs, drop the unused."""
    final = {output.buffer for output in outputs}
    last_use = {o.buffer: number for number, step in enumerate(steps) for o in step.operands}
    placed: list[Buffer] = [
        buffer if index in last_use or index in final or isinstance(buffer, Fed) else Returned()
        for index, buffer in enumerate(buffers)
    ]
    for view in (output for output in outputs if isinstance(output, View)):
        if view.is_dense() and view.offset == 0 and placed[view.buffer] == Temporary(view.nbytes):
            placed[view.buffer] = Result(view.dtype, view.shape)

    phases, slots = Phases(steps), _Slots()
    for number, step in enumerate(steps):
        touched = list(dict.fromkeys(operand.buffer for operand in step.operands))
        for index in touched:
            if isinstance(buffer := placed[index], Temporary) and buffer.slot < 0:
                slot = slots.take(phases.of(buffer.nbytes), estimate(buffer.nbytes))
                placed[index] = buffer._replace(slot=slot)
        for index in touched:
            ends_here = last_use[index] == number and index not in final
            if isinstance(buffer := placed[index], Temporary) and ends_here:
                slots.release(phases.of(buffer.nbytes), buffer.slot)
    return tuple(placed)


class _Slots:
    """Reusable memory slots. A slot is sized in one phase, so it serves only that phase."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._clock = count(0, -1)
        # By phase, and sorted: each free slot's size, time of release and number.
        self._free: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def take(self, phase: int, size: int) -> int:
        """Take the free slot that grows least, then the smallest, then the last one used."""
        if not (free := self._free[phase]):
            self._sizes.append(size)
            return len(self._sizes) - 1
        *_, slot = free.pop(bisect_left(free, (min(size, free[-1][0]),)))
        self._sizes[slot] = max(self._sizes[slot], size)
        return slot

    def release(self, phase: int, slot: int) -> None:
        insort(self._free[phase], (self._sizes[slot], next(self._clock), slot))
