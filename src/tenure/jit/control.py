"""Loops, conditions and variables in generated code. Python's own `for` and `if` unroll."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

from tenure.core.dtypes import INT32
from tenure.jit.emitter import out
from tenure.jit.values import Index, Operand, Value, as_value, is_fixed, lane_numbers, lanes, select

_MAX_UNROLLED_SPANS = 4


class Variable:
    """A scalar or vector that changes in a loop or a branch. It ends up in a register."""

    def __init__(self, initial: Operand) -> None:
        self._like = as_value(initial)
        self._slot = out().allocate(self._like.type)
        self.value = self._like

    @property
    def value(self) -> Value:
        like = self._like
        return Value(out().compute(f"load {like.type}, ptr {self._slot}"), like.dtype, like.width)

    @value.setter
    def value(self, new: Operand) -> None:
        value = as_value(new)
        if value.type != self._like.type:
            raise TypeError(f"a variable of {self._like.type} cannot hold {value.type}")
        out().do(f"store {value}, ptr {self._slot}")


def loop(start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Index]:
    """Like `range`, for a positive step. The body is emitted once."""
    if stop is None:
        start, stop = 0, start
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        indices = range(start, stop, step)
        if len(indices) <= 1:
            yield from indices
            return
    counter = Variable(start)
    with when(counter.value < stop), repeat() as leave_if:
        index = counter.value
        yield index
        counter.value = Value(out().compute(f"add nsw {index}, {as_value(step).name}"), index.dtype)
        leave_if(counter.value >= stop)


@contextmanager
def repeat() -> Iterator[Callable[[Value], None]]:
    """Repeat the block until the condition given to the yielded function holds."""
    emitter = out()
    top, done = emitter.label(), emitter.label()

    def leave_if(condition: Value) -> None:
        onward = emitter.label()
        emitter.branch(str(condition), done, onward)
        emitter.begin(onward)

    emitter.jump(top)
    emitter.begin(top)
    yield leave_if
    emitter.jump(top)
    emitter.begin(done)


@contextmanager
def when(condition: Value | bool) -> Iterator[None]:
    emitter = out()
    taken, done = emitter.label(), emitter.label()
    emitter.branch(str(as_value(condition)), taken, done)
    emitter.begin(taken)
    yield
    emitter.jump(done)
    emitter.begin(done)


def cases(number: Index, candidates: Iterable[int]) -> Iterator[int]:
    """Emit the body once for each candidate, and branch to the one that `number` equals."""
    for candidate in candidates:
        with when(number == candidate):
            yield candidate


def lattice(
    corner: Sequence[Index], steps: Sequence[Index], counts: Sequence[int]
) -> Iterator[tuple[Index, tuple[Index, ...]]]:
    """Nested loops over evenly spaced points: the row-major number and the position of each."""
    if not counts:
        yield 0, ()
        return
    for number, outer in lattice(corner[:-1], steps[:-1], counts[:-1]):
        for i in loop(counts[-1]):
            yield number * counts[-1] + i, (*outer, corner[-1] + i * steps[-1])


def within(position: Sequence[Index], shape: Sequence[Index]) -> Value:
    """Whether a position lies inside a shape."""
    tests = (
        (as_value(at) >= 0) & (as_value(at) < n) for at, n in zip(position, shape, strict=True)
    )
    return reduce(operator.and_, tests, as_value(True))


class Span(NamedTuple):
    """A vector's worth of consecutive indices. `mask` marks the lanes in use, if not all are."""

    start: Index
    mask: Value | None = None

    def keep(self, vector: Value, otherwise: Operand) -> Value:
        """Select `vector` in the active lanes, and `otherwise` in the masked ones."""
        return vector if self.mask is None else select(self.mask, vector, otherwise)


def span_until(start: Index, stop: Index) -> Span:
    """The span at `start`, cut short at `stop`. It may be empty, if less than 2**31 past it."""
    count = stop - start
    if isinstance(count, int) and count >= lanes():
        return Span(start)
    count = select(as_value(count) < lanes(), count, lanes())
    return Span(start, lane_numbers(INT32) < count.astype(INT32))


def spans(start: Index, stop: Index | None = None) -> Iterator[Span]:
    """Cover a range with vectors. The body is emitted for whole vectors, then for the tail."""
    if stop is None:
        start, stop = 0, start
    whole = stop - (stop - start) % lanes()
    if isinstance(start, int) and isinstance(whole, int):
        starts = range(start, whole, lanes())
        unrolled = len(starts) <= _MAX_UNROLLED_SPANS
        yield from map(Span, starts if unrolled else loop(start, whole, lanes()))
        if whole != stop:
            yield span_until(whole, stop)
        return
    yield from map(Span, loop(start, whole, lanes()))
    with when(as_value(whole) < stop):
        yield span_until(whole, stop)


def unravel(index: Index, shape: Sequence[Index]) -> tuple[Index, ...]:
    """The coordinates of a row-major position, which must lie within `shape`."""
    coordinates: list[Index] = []
    for length in reversed(shape[1:]):
        if isinstance(length, int) and length <= 1:
            coordinates.append(0)
        else:
            coordinates.append(index % length)
            index = index // length
    return (index, *reversed(coordinates)) if shape else ()


def odometer(
    first: Index, count: Index, shape: Sequence[Index]
) -> Iterator[tuple[Index, tuple[Index, ...]]]:
    """Loop over `count` row-major positions: a number from 0, and coordinates. It divides once."""
    digits = [Variable(digit) for digit in unravel(first, shape)]
    fixed = [axis > 0 and is_fixed(n, 1) for axis, n in enumerate(shape)]
    for number in loop(count):
        yield number, tuple(0 if f else d.value for f, d in zip(fixed, digits, strict=True))
        carry = as_value(1)
        for axis in reversed(range(len(shape))):
            if not fixed[axis]:
                digit = digits[axis].value + carry
                wraps = digit == shape[axis]
                digits[axis].value, carry = select(wraps, 0, digit), wraps.astype(digit.dtype)
