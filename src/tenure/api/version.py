"""A version: one source, and plans built from it. Once runs can see it, it never changes."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from tenure.core.budget import limited_to
from tenure.core.ownership import Owner
from tenure.jit.backend import page_out_compiler
from tenure.providers.contract import Provider
from tenure.runtime import memory, weights
from tenure.runtime.constants import ConstantStore
from tenure.runtime.executor import Executor
from tenure.runtime.frame import Limits, PlacedConstants
from tenure.runtime.plan import Examples, Plan, PrivateStep
from tenure.runtime.program import Function
from tenure.runtime.source import Request, Source
from tenure.runtime.team import Team

_log = logging.getLogger("tenure")
_WORTH_TRIMMING = 1 << 20  # bytes of weights, from which it pays to tidy up after planning


class Setup(NamedTuple):
    """What all versions of a model have in common."""

    providers: Mapping[str, Provider]
    devices: Sequence[str]  # one for each stage
    team: Team
    limits: Limits
    optimise: bool = True

    def load(self, step: PrivateStep) -> AbstractContextManager[Function]:
        return self.providers[step.provider].load(step)


class Variant(NamedTuple):
    """One plan, ready to run with this version's weights."""

    request: Request
    executor: Executor
    constants: list[PlacedConstants]


class Version:
    def __init__(self, source: Source, store: ConstantStore, whole: Owner) -> None:
        self._whole = whole
        self.source = source
        self.store = store
        self.variants: list[Variant] = []
        # These three stay readable after the release.
        self.plans: list[Plan] = []  # first for the declared outputs, on optimistic assumptions
        self.functions = source.functions
        self.has_peers = False
        self.owner = Owner("this version of the model", part_of=whole)
        self.owner.own(self, Version._forget)

    def plan(self, request: Request, examples: Examples, setup: Setup) -> None:
        from tenure.planner.stages import build_plan

        providers = [*setup.providers.values()]
        with limited_to(setup.limits.memory):
            plan = build_plan(
                self.source, request, examples, providers, setup.devices, optimise=setup.optimise
            )
            owner = self.owner.share(Owner("a plan", part_of=self._whole))
            _log.info("packing weights")
            self._add(request, Executor(plan, setup.team.devices, setup.limits, setup.load, owner))
        if sum(array.nbytes for array in self.source.weights.values()) > _WORTH_TRIMMING:
            weights.page_out(self.source.weights)
            page_out_compiler()
            memory.return_heap()

    def inherit(self, variant: Variant) -> None:
        """Take over another version's plan and code. Only constants that differ are made anew."""
        self.owner.share(variant.executor.owner)
        self._add(variant.request, variant.executor)

    def _add(self, request: Request, executor: Executor) -> None:
        self.variants.append(Variant(request, executor, executor.constants(self.store)))
        self.plans.append(executor.plan)
        self.functions = self.source.functions
        self.has_peers |= executor.has_peers

    def _forget(self) -> None:
        """Let go of the weights now, even if a traceback keeps this version."""
        for variant in self.variants:
            for placed in variant.constants:
                placed.clear()
        del self.source, self.store
