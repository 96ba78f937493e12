"""Chooses lengths for a model's open axes that satisfy the guards of its plan."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from tenure.api.session import InferenceSession
from tenure.core.errors import InvalidArgument
from tenure.core.sizes import Atom, Quotient, Size, Symbol, symbols
from tenure.plan.steps import Guard, NestedStep, Partition, format_message

MAX_LENGTH = 1 << 14  # how far the search goes beyond the sum of the fixed lengths
MAX_CANDIDATES = 1 << 20  # lengths tried, however long the fixed axes are
MAX_GROUPS = 32  # groups of axes tried for one guard


def choose_lengths(
    session: InferenceSession,
    shapes: Mapping[str, Sequence[int | str]],
    fixed: Mapping[str, int] | None = None,
) -> dict[str, int]:
    """Choose a length for each named axis in `shapes`, the shapes of the inputs.

    An axis that is not `fixed` has length 1, or the sum that it is named for, such as "past + 1".
    If the plan's guards ask for another, it has a small, round one that satisfies them. Raises
    `InvalidArgument` if the model is sure to reject the best lengths that were found.
    """
    fixed = fixed or {}
    axes = {Symbol(n, k): axis for n, shape in shapes.items() for k, axis in enumerate(shape)}
    lengths = {axis: fixed.get(axis, 1) for axis in axes.values() if isinstance(axis, str)}
    lengths |= {name: n for name in lengths if name not in fixed and (n := _sum(name, lengths))}
    own = [guard for partition in session.plan.partitions for guard in partition.guards]
    inner = [guard for partition in session.plan.partitions for guard in _of_bodies(partition)]
    # A guard on other symbols depends on data.
    excesses = [g.excess for g in (*own, *inner) if symbols(g.excess) <= axes.keys()]
    search = _Search(axes, [*dict.fromkeys(excesses)], sum(fixed.values()) + MAX_LENGTH)
    while better := search.improve(lengths, lengths.keys() - fixed.keys()):
        lengths = better

    known = search.values(lengths)
    for guard in own:
        if symbols(guard.excess) <= axes.keys() and _evaluate(guard.excess, known):
            if guard.violation is None:
                break  # the later guards rest on this assumption, and another plan may serve
            blamed = ", ".join(f"{a}={lengths[a]}" for a in search.axes_of(guard.excess))
            cause = format_message(guard.violation, known)
            raise InvalidArgument(f"the model cannot take {blamed or 'these shapes'}: {cause}")
    return lengths


def _sum(name: str, lengths: Mapping[str, int]) -> int:
    """The value of a name that adds up other axes and numbers, as exporters write; or else 0."""
    terms = [term.strip() for term in name.split("+")]
    if len(terms) < 2 or not all(t in lengths or (t.isdecimal() and len(t) < 9) for t in terms):
        return 0
    return sum(lengths[term] if term in lengths else int(term) for term in terms)


def _of_bodies(partition: Partition) -> Iterator[Guard]:
    for _, step in partition.walk():
        for body in step.bodies.values() if isinstance(step, NestedStep) else ():
            for variant in body.variants[:1]:
                yield from variant.guards


class _Move(NamedTuple):
    """A step of the search: one length for a group of axes. The best move sorts first."""

    broken: int  # how many guards fail after it
    length: int
    group: tuple[str, ...]


class _Search:
    """A greedy search, which tries all lengths at once for one group of axes after another."""

    def __init__(self, axes: Mapping[Symbol, int | str], excesses: Sequence[Size], limit: int):
        self._axes, self._excesses = axes, excesses
        self._candidates = np.arange(1, min(limit, MAX_CANDIDATES) + 1)

    def axes_of(self, excess: Size) -> list[str]:
        return sorted({a for s in symbols(excess) if isinstance(a := self._axes[s], str)})

    def values(self, lengths: Mapping[str, Any]) -> dict[Symbol, Any]:
        return {s: lengths[a] if isinstance(a, str) else a for s, a in self._axes.items()}

    def improve(self, lengths: dict[str, int], free: set[str]) -> dict[str, int] | None:
        """Find lengths that break fewer guards, or None if no move gives any."""
        known = self.values(lengths)
        broken = [excess for excess in self._excesses if _evaluate(excess, known)]
        for axes in dict.fromkeys(tuple(a for a in self.axes_of(e) if a in free) for e in broken):
            groups = [*combinations(axes, 1), *combinations(axes, 2)][:MAX_GROUPS]
            moves = [self._best_move(lengths, group) for group in groups]
            if moves and (move := min(moves)).broken < len(broken):
                return lengths | dict.fromkeys(move.group, move.length)
        return None

    def _best_move(self, lengths: Mapping[str, int], group: tuple[str, ...]) -> _Move:
        known = self.values({**lengths, **dict.fromkeys(group, self._candidates)})
        broken = np.zeros_like(self._candidates)
        for excess in self._excesses:
            broken += _evaluate(excess, known) != 0
        best = self._candidates[broken == broken.min()]
        near = best[best < 2 * best[0]]
        roundest = near[np.argmax(near & -near)]  # with the most factors of 2
        return _Move(int(broken.min()), int(roundest), group)


def _evaluate(size: Size, known: Mapping[Symbol, Any]) -> Any:
    """The size's value, where each symbol's is a number or an array of them."""
    if isinstance(size, int):
        return float(size)

    def value(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return np.float64(known[atom])  # exact for any real size, and never wraps around
        if isinstance(atom, Quotient):
            dividend, divisor = (_evaluate(operand, known) for operand in atom)
            return np.floor(dividend / np.where(divisor, divisor, np.inf))
        pick = np.minimum if atom.which == "min" else np.maximum
        return reduce(pick, (_evaluate(operand, known) for operand in atom.among))

    return sum(
        reduce(np.multiply, (value(atom) ** power for atom, power in monomial), float(coefficient))
        for monomial, coefficient in size.terms.items()
    )
