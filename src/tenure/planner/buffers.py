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
                slots.give_back(phases.of(buffer.nbytes), buffer.slot)
    return tuple(placed)


class _Slots:
    """A slot's size is settled in one phase, so all of its tenants belong to that phase."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._clock = count(0, -1)
        # By phase, and sorted: the size of each, when it came back, and its number.
        self._free: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)

    def take(self, phase: int, size: int) -> int:
        """The free slot that grows least, then the smallest, then the last used, which is warm."""
        if not (free := self._free[phase]):
            self._sizes.append(size)
            return len(self._sizes) - 1
        *_, slot = free.pop(bisect_left(free, (min(size, free[-1][0]),)))
        self._sizes[slot] = max(self._sizes[slot], size)
        return slot

    def give_back(self, phase: int, slot: int) -> None:
        insort(self._free[phase], (self._sizes[slot], next(self._clock), slot))
