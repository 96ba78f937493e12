"""Runs a model on its current version, and replaces that version under load."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tenure.api.version import Setup, Version
from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import Array
from tenure.core.errors import Closed, Error, InvalidArgument, ResourceExhausted
from tenure.core.locks import ProcessLock
from tenure.core.ownership import Owner
from tenure.core.sizes import Symbol
from tenure.runtime.constants import ConstantStore, fingerprint
from tenure.runtime.frame import Unmet
from tenure.runtime.functions import Definitions, reachable
from tenure.runtime.plan import Plan
from tenure.runtime.source import Request, Source
from tenure.runtime.views import View
from tenure.runtime.weights import store_update

MOST_PLANS = 32  # past this, the oldest goes, other than the first


class Runner:
    """Whoever calls a method holds a lease on `owner`.

    Every change, be it new weights or just one more plan, builds a version beside the current one
    and then switches in one assignment. Runs take no lock, and the last run frees an old version.
    """

    plan: Plan  # for the declared outputs, on optimistic assumptions about sizes
    functions: Definitions
    _current: Version

    def __init__(self, source: Source, setup: Setup, owner: Owner) -> None:
        self.owner = owner
        self._setup = setup
        self._changing = ProcessLock()
        self._value_names = source.value_names
        self._usual = Request(tuple(dict.fromkeys(port.name for port in source.outputs)))
        self._declared = frozenset(self._usual.fetches)
        with self._next_version(source, ConstantStore(source.weights)) as version:
            version.plan(self._usual, {}, setup)
        owner.own(self, lambda runner: runner._current.owner.close(wait=False))

    def run(
        self,
        fetches: Sequence[str],
        feeds: Mapping[str, Array],
        ranks: tuple[tuple[str, int], ...],
        cancellation: Cancellation,
    ) -> list[Any]:
        request = self._usual
        if ranks or not self._declared.issuperset(fetches):
            request = Request(self._outputs_to_plan(fetches), ranks)
        while True:
            version, example = self._current, None
            admitted = False
            try:
                with version.owner.lease():
                    admitted = True
                    # Always in one order, so that the same feeds get the same plan and bits.
                    for wanted, executor, constants in version.variants:
                        if wanted == request:
                            try:
                                return executor.run(constants, feeds, fetches, cancellation)
                            except Unmet as unmet:
                                example = max(example or {}, unmet.sizes, key=len)
            except Closed:
                if admitted or version is self._current:
                    raise
                continue  # it was replaced just now
            self._add_plan(version, request, example or {}, cancellation)

    @contextmanager
    def source(self) -> Iterator[Source]:
        """The current source, which stays current for the length of the block."""
        with self._changing.held():
            yield self._current.source

    def update_weights(self, arrays: Mapping[str, Array]) -> None:
        """`arrays` have the names, dtypes and shapes of weights."""
        stored = store_update(arrays)
        with self.source() as source, _refusing("the weights"):
            old, weights = self._current, {**source.weights, **stored}
            shaping = frozenset().union(*(v.executor.plan.relied_on for v in old.variants))
            reshaped = {
                name
                for name in shaping & stored.keys()
                if fingerprint(stored[name]) != fingerprint(source.weights[name])
            }
            store = old.store.updated(weights, stored.keys())
            with self._next_version(replace(source, weights=weights), store) as version:
                self._carry_over(version, lambda plan: plan.relied_on.isdisjoint(reshaped))

    def change_functions(self, change: Callable[[Definitions], Definitions]) -> None:
        with self.source() as source:
            library = change(source.functions)
            same = reachable(library, source.calls) == reachable(source.functions, source.calls)
            changed = replace(source, functions=library)
            with _refusing("the function"), self._next_version(changed, self._current.store) as new:
                self._carry_over(new, lambda _: same)

    def _carry_over(self, version: Version, still_valid: Callable[[Plan], bool]) -> None:
        """Other plans that have gone stale are built again when a run needs them."""
        first, *others = self._current.variants
        if still_valid(first.executor.plan):
            version.inherit(first)
        else:
            version.plan(self._usual, {}, self._setup)
            _check_outputs(first.executor.plan, version.variants[0].executor.plan)
        for variant in others:
            if still_valid(variant.executor.plan):
                version.inherit(variant)

    def _add_plan(
        self, tried: Version, request: Request, example: Mapping[Symbol, int], stop: Cancellation
    ) -> None:
        stop.check()
        with self._changing.held(stop):
            if self._current is tried:
                with self._next_version(tried.source, tried.store) as version:
                    first, *others = tried.variants
                    for variant in (first, *others[len(tried.variants) >= MOST_PLANS :]):
                        version.inherit(variant)
                    version.plan(request, example, self._setup)

    @contextmanager
    def _next_version(self, source: Source, store: ConstantStore) -> Iterator[Version]:
        """If the block fails, nothing has changed."""
        version, old = Version(source, store), getattr(self, "_current", None)
        try:
            yield version
            self.plan, self.functions = version.variants[0].executor.plan, source.functions
            self._current = version
        finally:
            unwanted = old if getattr(self, "_current", None) is version else version
            if unwanted is not None:
                unwanted.owner.close(wait=False)

    def _outputs_to_plan(self, fetches: Sequence[str]) -> tuple[str, ...]:
        if self._declared.issuperset(fetches):
            return self._usual.fetches
        if unknown := [name for name in fetches if name not in self._value_names]:
            outputs = list(self._usual.fetches)
            raise InvalidArgument(
                f"the model has no value named {unknown[0]!r}. Its outputs are {outputs}."
            )
        return tuple(sorted(set(fetches)))


@contextmanager
def _refusing(subject: str) -> Iterator[None]:
    """The model loaded, so if it no longer plans, the update is at fault."""
    try:
        yield
    except (InvalidArgument, ResourceExhausted):
        raise
    except Error as error:
        raise InvalidArgument(f"{subject} cannot be used: {error.detail}") from error


def _check_outputs(old: Plan, new: Plan) -> None:
    after = new.outputs
    for name, was in old.outputs.items():
        now = after[name]
        if isinstance(was, View) and isinstance(now, View) and was.dtype != now.dtype:
            raise InvalidArgument(f"output {name!r} would turn from {was.dtype} into {now.dtype}")
