"""What a plan takes for granted about sizes, and the guards that make that safe.

Asked whether two sizes are equal, the first plan says yes, and records a guard. If a run breaks
the guard, its sizes become the *example* for another plan, which answers as the example does.
"""

from collections import ChainMap, defaultdict
from collections.abc import Mapping

from tenure.core.sizes import (
    Atom,
    Expr,
    Shape,
    Size,
    Symbol,
    bounds,
    minimum,
    of_atom,
    substitute,
    symbols,
    terms,
)
from tenure.plan.steps import Guard, Message


class Violation(Exception):
    """The sizes break a rule of the operator, as far as they are known."""

    def __init__(self, *message: str | Size | Shape) -> None:
        self.message: Message = message


class Assumptions:
    def __init__(self, example: Mapping[Symbol, int], *, restartable: bool) -> None:
        """A guard that breaks in mid-run restarts the run, which one that has peers cannot do."""
        self.example = example
        self.restartable = restartable
        self.inherited: tuple[Symbol, ...] = ()
        self._first_phase = 0
        self.guards: list[Guard] = []
        self.guessing = False  # whether anything was assumed that the example does not confirm
        self._phases: dict[Symbol, int] = {}
        self._ages: dict[Symbol, int] = {}
        self._last_assumed_phase = 0
        self._replacements: dict[Atom, Size] = {}
        self._mentions: defaultdict[Symbol, set[Atom]] = defaultdict(set)  # in their replacements
        self._aliases: dict[Size, Size] = {}
        self._zeros: ChainMap[Size, None] = ChainMap()  # a body adds to those around it
        self._resolved: dict[Size, Size] = {}

    def for_body(self, example: Mapping[Symbol, int], *given: Size) -> "Assumptions":
        """A body begins in mid-run, knowing the sizes that it is given. It may never run at all."""
        inherited = tuple(sorted(symbols(*given), key=self._ages.__getitem__))
        outer = {s: self.example[s] for s in inherited if s in self.example}
        inner = Assumptions({**outer, **example}, restartable=self.restartable)
        inner.inherited, inner.guessing, inner._first_phase = inherited, True, 1
        inner._zeros = self._zeros.new_child()
        for symbol in inherited:
            inner.introduce(symbol, 0)
        return inner

    def introduce(self, new: Symbol, phase: int) -> Size:
        self._phases[new], self._ages[new] = self._first_phase + phase, len(self._ages)
        return of_atom(new)

    def resolve(self, size: Size) -> Size:
        """`size`, spelled so that sizes known to be equal tend to compare equal."""
        if isinstance(size, int):
            return size
        if size not in self._resolved:
            replaced = substitute(size, self._replacements)
            self._resolved[size] = self._aliases.get(replaced, replaced)
        return self._resolved[size]

    def equal(self, a: Size, b: Size) -> bool:
        """True only if the plan may rely on it. False promises nothing."""
        a, b = self.resolve(a), self.resolve(b)
        if holds := self._guard(a - b, None):
            self._learn(a, b)
        return holds

    def at_least(self, size: Size, least: Size) -> bool:
        """True only if the plan may rely on it. False promises nothing."""
        return self._guard(minimum(self.resolve(size - least), 0), None)

    def require_zero(self, excess: Size, *violation: str | Size | Shape) -> None:
        if not self._guard(self.resolve(excess), violation):
            raise Violation(*violation)

    def require_equal(self, a: Size, b: Size, *violation: str | Size | Shape) -> None:
        a, b = self.resolve(a), self.resolve(b)
        self.require_zero(a - b, *violation)
        self._learn(a, b)

    def require_at_least(self, size: Size, least: Size, *violation: str | Size | Shape) -> None:
        self.require_zero(minimum(size - least, 0), *violation)

    def _guard(self, excess: Size, violation: Message | None) -> bool:
        if excess == 0 or excess in self._zeros:
            return True
        low, high = bounds(excess)
        in_example = substitute(excess, self.example)
        if low > 0 or high < 0 or (isinstance(in_example, int) and in_example != 0):
            return False
        phase = self._phase(excess)
        if phase < self._last_assumed_phase:
            violation = None  # it may only follow from an assumption that is not yet checked
        if violation is None and phase and not self.restartable:
            self.guessing = True  # so that the node is left to find out when it runs
            return False
        if violation is None:
            self.guessing |= isinstance(in_example, Expr)
            self._last_assumed_phase = max(self._last_assumed_phase, phase)
        self.guards.append(Guard(excess, violation))
        self._zeros[excess] = self._zeros[-excess] = None
        return True

    def _learn(self, a: Size, b: Size) -> None:
        """Solve a == b for one atom if possible: a compound or young one, for a plain result.

        Of two symbols, the one that stands for fewer others goes, so that few need respelling.
        """
        if a == b:
            return
        self._resolved.clear()
        solutions = []
        for monomial, coefficient in terms(a - b).items():
            if len(monomial) == 1 and abs(coefficient) == 1:
                ((atom, _),) = monomial
                rest = of_atom(atom) - (a - b) * coefficient
                independent = substitute(rest, {atom: 0}) == rest
                if independent and self._phase(rest) <= self._phase(of_atom(atom)):
                    age = max(self._ages[s] for s in symbols(of_atom(atom)))
                    cost = len(self._mentions[atom]) if isinstance(atom, Symbol) else -1
                    merit = bounds(rest)[0] >= 0, -cost, age, str(atom)
                    solutions.append((merit, atom, rest))
        if not solutions:
            simpler, other = sorted((a, b), key=lambda s: (self._phase(s), len(symbols(s))))
            self._aliases[other] = simpler
            return
        _, atom, rest = max(solutions, key=lambda solution: solution[0])
        stale = min((self._mentions[s] for s in symbols(of_atom(atom))), key=len)
        respelled = {old: substitute(self._replacements[old], {atom: rest}) for old in stale}
        for old, size in {**respelled, atom: rest}.items():
            self._replacements[old] = size
            for symbol in symbols(size):
                self._mentions[symbol].add(old)

    def _phase(self, size: Size) -> int:
        return max((self._phases[s] for s in symbols(size)), default=0)
