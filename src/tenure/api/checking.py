"""Runs a session's plan beside the reference operators, and finds where the two part."""

import copy
import logging
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from tenure.api.base_session import Feeds, Session
from tenure.api.comparison import difference, floats_in
from tenure.api.options import GraphOptimizationLevel
from tenure.core.errors import InvalidArgument
from tenure.ops.precision import limits
from tenure.providers.reference import ReferenceProvider
from tenure.runtime.plan import Plan
from tenure.runtime.source import Request, Source

if TYPE_CHECKING:
    from tenure.graph.outline import Computed

_log = logging.getLogger("tenure")
_QUANTISED_EPSILON = 2**-8


@dataclass(frozen=True)
class Finding:
    kind: Literal["difference", "NaN", "infinity"]
    node: str
    operator: str
    value: str
    message: str

    def __str__(self) -> str:
        return f"node {self.node!r} ({self.operator}) {self.message}"


@dataclass(frozen=True)
class Report:
    """It has `passed` if the outputs agree and are finite, and no value holds NaN."""

    passed: bool
    findings: tuple[Finding, ...]  # the first of each kind, in the order of the graph
    values: int  # how many were compared
    difference: float  # of the outputs
    tolerance: float

    @property
    def verdict(self) -> str:
        return (
            f"{'passed' if self.passed else 'failed'}: {self.values} values compared; the outputs "
            f"differ by {self.difference:.2g}, and the tolerance is {self.tolerance:.2g}"
        )

    def __str__(self) -> str:
        return "\n".join([*map(str, self.findings), self.verdict])


def check(session: Session, feeds: Feeds, *, tolerance: float | None = None) -> Report:
    """Name the first node that differs from the reference, and that yields NaN or infinity.

    `tolerance` bounds `tenure.difference`. By default it is half the digits of the model's
    narrowest type, and integers must be equal unless the model is quantised.
    """
    from tenure.graph.outline import computed_values, with_values_fixed

    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise InvalidArgument(f"the tolerance is {tolerance}, but must be 0 or more, and finite")
    with session._runner.owner.lease():
        source, outputs = session._runner.source(), session._output_names
    feeds = session._feeds.check(feeds)
    values = computed_values(source, Request(outputs, session._feeds.ranks(feeds)))
    names = [value.name for value in values]

    _log.info("running the reference operators")
    with _twin(session, source, reference=True) as reference:
        expected = _fetch(reference, [*names, *outputs], feeds)
        again = _fetch(reference, [value.name for value in values if value.may_vary], feeds)
    # Both sides must see the same random numbers.
    drawn = {name: expected[name] for name in again if difference(again[name], expected[name])}
    exact = _integers(values, expected) if tolerance is None else set()
    bound = _default_tolerance(values, expected) if tolerance is None else tolerance

    with _twin(session, with_values_fixed(source, drawn), reference=False) as optimised:

        @cache
        def gaps(hidden: int) -> dict[str, float]:
            """Fetching a value keeps it from being fused away, so the first few are left alone."""
            found = _fetch(optimised, [*names[hidden:], *outputs], feeds)
            return {name: difference(value, expected[name]) for name, value in found.items()}

        def faults(hidden: int) -> dict[str, float]:
            return {n: gap for n, gap in gaps(hidden).items() if gap > (0 if n in exact else bound)}

        findings = [*_first_difference(values, outputs, faults, session.plan)]
        worst, agree = max(gaps(len(names)).values(), default=0.0), not faults(len(names))

    findings += _first_non_finite(values, {**source.weights, **feeds, **expected})
    finite = all(np.isfinite(a).all() for name in outputs for a in floats_in(expected[name]))
    passed = agree and finite and all(finding.kind != "NaN" for finding in findings)
    findings.sort(key=lambda finding: names.index(finding.value))
    return Report(passed, tuple(findings), len(values), worst, bound)


def _twin(session: Session, source: Source, *, reference: bool) -> Session:
    """The plans that a check needs would crowd out the session's own."""
    options = copy.copy(session._settings.options)
    options.enable_profiling = False
    settings = replace(session._settings, options=options, memory_limit=None)
    if reference:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
        settings = replace(settings, providers={ReferenceProvider.name: {}})
    return Session(lambda _: source, settings, session._context)


def _fetch(session: Session, names: Sequence[str], feeds: Feeds) -> dict[str, Any]:
    names = [*dict.fromkeys(names)]
    return dict(zip(names, session.run(names, feeds), strict=True)) if names else {}


def _is_quantised(values: Sequence["Computed"]) -> bool:
    return any(value.origin.operator.endswith("QuantizeLinear") for value in values)


def _integers(values: Sequence["Computed"], expected: Mapping[str, Any]) -> set[str]:
    """In a quantised model, a last bit can round one to its neighbour."""
    tensors = {name: value for name, value in expected.items() if isinstance(value, np.ndarray)}
    return set() if _is_quantised(values) else {n for n in tensors if tensors[n].dtype.kind in "iu"}


def _default_tolerance(values: Sequence["Computed"], expected: Mapping[str, Any]) -> float:
    dtypes = {array.dtype for array in floats_in([*expected.values()])}
    epsilons = [float(limits(dtype).eps) for dtype in dtypes]
    return math.sqrt(max([*epsilons, _QUANTISED_EPSILON * _is_quantised(values)]))


def _first_difference(
    values: Sequence["Computed"],
    outputs: Sequence[str],
    faults: Callable[[int], dict[str, float]],
    plan: Plan,
) -> Iterator[Finding]:
    found = apart = faults(0)
    only_fused = bool(faults(len(values))) and apart.keys().isdisjoint(outputs)
    if only_fused:  # give fusion more and more of the graph, until the fault shows

        def new_faults(hidden: int) -> dict[str, float]:
            return {name: gap for name, gap in faults(hidden).items() if name not in apart}

        found = new_faults(bisect_left(range(len(values)), True, key=lambda n: any(new_faults(n))))
    if (value := next((value for value in values if value.name in found), None)) is None:
        return
    gap, (node, operator) = found[value.name], value.origin
    amount = f"by {gap:.2g}" if gap < math.inf else "in shape, strings, NaN or infinity"
    message = f"is the first that differs from the reference: {value.name!r} differs {amount}"
    if only_fused:
        fused = dict.fromkeys(n for step in plan if node in step.nodes for n in step.nodes)
        message += ", but only when the nodes before it are fused"
        message += f". The plan runs {[*fused]} together." if len(fused) > 1 else ""
    yield Finding("difference", node, operator, value.name, message)


def _first_non_finite(values: Sequence["Computed"], known: Mapping[str, Any]) -> Iterator[Finding]:
    def holds(name: str, test: np.ufunc) -> bool:
        return any(test(array).any() for array in floats_in(known.get(name)))

    tests: dict[Literal["NaN", "infinity"], np.ufunc] = {"NaN": np.isnan, "infinity": np.isinf}
    for kind, test in tests.items():
        culprits = (v for v in values if v.origin.operator != "Constant" and holds(v.name, test))
        if value := next(culprits, None):
            message = f"is the first that yields {kind}, in {value.name!r}"
            if sources := [name for name in value.inputs if holds(name, test)]:
                message += f". Its input {sources[0]!r} already holds some."
            yield Finding(kind, *value.origin, value.name, message)
