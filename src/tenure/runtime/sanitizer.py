"""Checked mode, in which every tensor has guard pages and exists only while steps use it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial

from tenure.core.dtypes import UINT8, Array
from tenure.core.errors import Internal
from tenure.core.sizes import Size, substitute
from tenure.plan.steps import Partition, Result, Step, Temporary
from tenure.plan.views import View
from tenure.runtime import guard_pages
from tenure.runtime.frame import Frame


class CheckedFrame(Frame):
    """A frame for checked mode, which gives each temporary its own guarded mapping."""

    _allocate = staticmethod(guard_pages.guarded)

    def hold(self, register: int, tensor: Array) -> None:
        super().hold(register, guard_pages.sealed_copy(tensor))

    def allocate_slot(self, slot: int, nbytes: Size) -> None:
        count = substitute(nbytes, self.known)
        assert isinstance(count, int)
        super().hold(slot, guard_pages.guarded((count,), UINT8))

    def free_slot(self, slot: int) -> None:
        """Poison and drop a temporary. A stray view may keep its memory readable."""
        guard_pages.poison(self.objects[slot])
        self.objects[slot] = _empty_slot()

    def _carve(self, number: int, slots: Sequence[int]) -> tuple[Sequence[Array], bool]:
        return [_empty_slot()] * len(slots), False


class Sanitizer:
    """Allocates and frees temporaries around each step, and checks what the step wrote."""

    def __init__(self, partition: Partition, buffer_registers: Sequence[int]) -> None:
        self._partition, self._buffer_registers = partition, buffer_registers
        self._first_uses: defaultdict[int, list[tuple[int, Size]]] = defaultdict(list)  # by step id
        self._last_uses: defaultdict[int, list[int]] = defaultdict(list)
        first = {o.buffer: step for step in reversed(partition.steps) for o in step.operands}
        last = {o.buffer: step for step in partition.steps for o in step.operands}
        outputs = {output.buffer for output in partition.outputs.values()}
        for index in first:
            if isinstance(buffer := partition.buffers[index], Temporary):
                self._first_uses[id(first[index])].append((buffer_registers[index], buffer.nbytes))
                if index not in outputs:
                    self._last_uses[id(last[index])].append(buffer_registers[index])

    def around(self, step: Step, action: Callable[..., None]) -> Callable[..., None]:
        return partial(self._perform, step, action)

    def _perform(
        self, step: Step, action: Callable[..., None], frame: CheckedFrame, *rest: object
    ) -> None:
        for slot, nbytes in self._first_uses.get(id(step), ()):
            frame.allocate_slot(slot, nbytes)
        action(frame, *rest)
        for index in {operand.buffer for operand in step.operands}:
            writable = isinstance(self._partition.buffers[index], Temporary | Result)
            if writable and guard_pages.is_underrun(frame.objects[self._buffer_registers[index]]):
                nodes = ", ".join(map(str, step.origins))
                raise Internal(f"{step.action}, for {nodes}, wrote before the start of a tensor")
        for slot in self._last_uses.get(id(step), ()):
            frame.free_slot(slot)
        if step is self._partition.steps[-1]:
            self._inspect_outputs(frame)

    def _inspect_outputs(self, frame: Frame) -> None:
        for name, output in self._partition.outputs.items():
            if isinstance(output, View) and guard_pages.holds_poison(frame.read(output)):
                raise Internal(f"output {name!r} came from memory that was unwritten or freed")


@cache
def _empty_slot() -> Array:
    return guard_pages.guarded((0,), UINT8)
