"""The state of one run: its sizes, its registers, and the owner of every address in them."""

import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenure.core.dtypes import Array
from tenure.core.errors import Fail, ResourceExhausted
from tenure.core.sizes import Shape, Size, Symbol
from tenure.jit.scheduler import Job
from tenure.runtime import memory
from tenure.runtime.layout import Layout, Phase
from tenure.runtime.plan import spell
from tenure.runtime.views import Opaque, Operand, View

_SLICE_NS = 25_000_000  # how long native code runs before Python looks at signals and deadlines


@dataclass(frozen=True)
class Limits:
    threads: int
    memory: int | None = None
    checked: bool = False  # every buffer gets a mapping of its own that ends at a guard page


class Unmet(Exception):
    """The sizes of this run break an assumption of the plan, so it needs another."""

    def __init__(self, sizes: Mapping[Symbol, int]) -> None:
        self.sizes = dict(sizes)


class Frame:
    """Serves one run at a time. A run with the sizes of the one before finds it bound already."""

    def __init__(self, layout: Layout, limits: Limits, constant_bytes: int) -> None:
        self._layout = layout
        self._limits = limits
        self.known: dict[Symbol, int] = {}
        self.objects: dict[int, Any] = {}  # by register
        self.registers = array("q", bytes(8 * layout.register_count))
        self._cells = list(layout.calculator.blank)
        self._blocks = [memory.Block() for _ in layout.phases]
        self._bound_to: list[object] = [None] * len(layout.phases)
        self._bytes_before = [constant_bytes] * (len(layout.phases) + 1)
        self.job = array("q", bytes(8 * (Job.ARGUMENTS + layout.most_arguments)))
        self.job[Job.TABLE] = layout.table.buffer_info()[0]
        self.job[Job.REGISTERS] = self.registers.buffer_info()[0]
        self.job[Job.THREADS] = limits.threads
        self.job[Job.SLICE_NS] = _SLICE_NS

    def hold(self, register: int, tensor: Array) -> None:
        """Put a row-major, aligned array where kernels will look for it."""
        if self._limits.checked:
            tensor = memory.fenced_copy(tensor)
        self.objects[register] = tensor
        self.registers[register] = memory.address_of(tensor)

    def bind(self, number: int) -> None:
        """Begin a phase, whose symbols are in `known`."""
        phase, sizes = self._layout.phases[number], tuple(self.known.values())
        shrink = self._blocks[number].wants_to_shrink()
        if sizes != self._bound_to[number] or shrink or self._limits.checked:
            self._bound_to[number] = None
            self._settle_sizes(number, phase)
            self._bound_to[number] = sizes
        for register, result in phase.results:
            self.hold(register, memory.empty(self.shape(result.shape), result.dtype))

    def size(self, size: Size) -> int:
        return size if isinstance(size, int) else self._cells[self._layout.calculator.cell(size)]

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.size, shape))

    def read(self, operand: Operand) -> Any:
        """The value itself, not a copy: it is valid only until the next step."""
        held = self.objects[self._layout.homes[operand.buffer]]
        if isinstance(operand, Opaque):
            return held
        shape, itemsize = self.shape(operand.shape), operand.dtype.itemsize
        if 0 in shape:
            return memory.empty(shape, operand.dtype)
        strides = [stride * itemsize for stride in self.shape(operand.strides)]
        offset = self.size(operand.offset) * itemsize
        return np.ndarray(shape, operand.dtype, memory.as_bytes(held), offset, strides)

    def write(self, operand: Operand, value: Any) -> None:
        register = self._layout.homes[operand.buffer]
        if isinstance(operand, View):
            self.hold(register, np.require(value, requirements=["C", "A"]))
        else:
            self.objects[register] = value

    def _settle_sizes(self, number: int, phase: Phase) -> None:
        cells = self._cells
        self._layout.calculator.fill(number, cells, self.known)
        for cell, guard in phase.guards:
            if cells[cell]:
                raise (
                    Fail(spell(guard.violation, self.known))
                    if guard.violation
                    else Unmet(self.known)
                )
        slots = [cells[cell] for _, cell in phase.slots]
        results = sum(math.prod(self.shape(r.shape)) * r.dtype.itemsize for _, r in phase.results)
        total = self._bytes_before[number + 1] = self._bytes_before[number] + sum(slots) + results
        memory.check_room(total, self._limits.memory, "a run with inputs of these sizes")
        try:
            for register, cell in phase.sizes:
                self.registers[register] = cells[cell]
        except OverflowError:
            raise ResourceExhausted("a tensor would have more than 2**63 elements") from None
        checked = self._limits.checked
        pieces = map(memory.fenced, slots) if checked else self._blocks[number].carve(slots)
        for (register, _), piece in zip(phase.slots, pieces, strict=True):
            self.objects[register] = piece
            self.registers[register] = memory.address_of(piece)
        for register, buffer in phase.computed:
            elements = np.array(self.shape(buffer.elements)).astype(buffer.dtype)
            self.hold(register, elements.reshape(buffer.shape))

    def release(self) -> None:
        """Give the memory back now, even if a traceback keeps this frame."""
        self.objects.clear()
        self._blocks.clear()
