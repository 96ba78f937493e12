"""A version: one source, and the plans that runs have needed from it so far."""

import logging
import os
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

from tenure.api.context import Context
from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import Array
from tenure.core.errors import Closed, InvalidArgument
from tenure.core.ownership import Owner
from tenure.core.sizes import Symbol
from tenure.runtime import memory, weights
from tenure.runtime.constants import ConstantStore
from tenure.runtime.frame import Limits, Unmet
from tenure.runtime.plan import Plan
from tenure.runtime.program import Program
from tenure.runtime.source import Request, Source

MOST_PLANS = 32  # past this, the oldest goes, other than the first

_log = logging.getLogger("tenure")


class _Entry(NamedTuple):
    request: Request
    program: Program
    owner: Owner


class Version:
    """Its caller holds a lease on whatever owns it, and calls `release` after the last."""

    def __init__(self, source: Source, context: Context, limits: Limits, optimise: bool) -> None:
        self._source = source
        self._context = context
        self._limits = limits
        self._optimise = optimise
        self._store = ConstantStore(source.weights)
        self._outputs = tuple(dict.fromkeys(port.name for port in source.outputs))
        self._declared = frozenset(self._outputs)
        self._entries: tuple[_Entry, ...] = ()  # replaced whole, so that runs need no lock
        self._planning: dict[int, threading.RLock] = {}

    def first_plan(self) -> Plan:
        """The plan for the declared outputs, on optimistic assumptions about sizes."""
        first = self._entries[0] if self._entries else self._add(Request(self._outputs), {})
        return first.program.plan

    def run(
        self,
        fetches: Sequence[str],
        feeds: Mapping[str, Array],
        ranks: tuple[tuple[str, int], ...],
        cancellation: Cancellation,
    ) -> list[Any]:
        request = Request(self._plan_outputs(fetches), ranks)
        example: Mapping[Symbol, int] = {}
        while True:
            # Always in one order, so that the same feeds get the same plan, and the same bits.
            entries = self._entries
            for entry in entries:
                if entry.request == request:
                    try:
                        with entry.owner.lease():
                            return entry.program.run(feeds, fetches, cancellation)
                    except Unmet as unmet:
                        example = max(example, unmet.sizes, key=len)
                    except Closed:
                        if entry in self._entries:
                            raise
            cancellation.check()
            # A forked child gets a lock of its own, since the parent's may be held for good.
            with self._planning.setdefault(os.getpid(), threading.RLock()):
                if self._entries is entries:
                    self._add(request, example)
            example = {}

    def release(self) -> None:
        entries, self._entries = self._entries, ()
        with ExitStack() as pending:
            pending.callback(memory.return_heap)
            for entry in entries:
                pending.callback(entry.owner.close, wait=False)
            del self._source, self._store

    def _plan_outputs(self, fetches: Sequence[str]) -> tuple[str, ...]:
        if self._declared.issuperset(fetches):
            return self._outputs
        if unknown := [name for name in fetches if name not in self._source.value_names]:
            raise InvalidArgument(
                f"the model has no value named {unknown[0]!r}. Its outputs are {[*self._outputs]}."
            )
        return tuple(sorted(set(fetches)))

    def _add(self, request: Request, example: Mapping[Symbol, int]) -> _Entry:
        from tenure.planner.stages import build_plan

        providers = self._context.providers
        plan = build_plan(
            self._source, request, example, [*providers.values()], optimise=self._optimise
        )
        _log.info("packing weights")
        owner = Owner("a plan", part=True)
        try:
            program = Program(
                plan, self._store, self._limits, lambda s: providers[s.provider].load(s), owner
            )
            entry = _Entry(request, program, owner)
            entries = [*self._entries, entry]
            evicted = entries.pop(1) if len(entries) > MOST_PLANS else None
            self._entries = tuple(entries)
        except BaseException:
            owner.close(wait=False)
            raise
        if evicted:
            evicted.owner.close(wait=False)
        weights.page_out(self._source.weights)
        memory.return_heap()
        return entry
