"""Runs If, Loop and Scan: the reference operator calls its bodies, which are programs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tenure import ops
from tenure.core.cancellation import Cancellation
from tenure.core.sizes import Symbol
from tenure.plan.steps import Body, NestedStep, Partition
from tenure.runtime.frame import Frame, GuardFailure


class BodyProgram(NamedTuple):
    """A variant of a body, ready to run."""

    run: Callable[..., list[Any]]  # `Program.run`
    number: int  # its index in the outer program's `PlacedConstants.nested`


class Nested:
    """Runs a control-flow step, by giving its operator each body as a function."""

    def __init__(self, step: NestedStep, load: Callable[[Partition], BodyProgram]) -> None:
        self._step = step
        self._operator = ops.get(step.operator)
        self._bodies = {name: _Variants(body, load) for name, body in step.bodies.items()}

    def __call__(
        self, inputs: list[Any], frame: Frame, cancellation: Cancellation, _: object
    ) -> Sequence[Any]:
        step, own = self._step, len(inputs) - self._step.captures
        captured = [*map(_row_major, inputs[own:])]
        bodies = {
            name: partial(variants.run, frame, cancellation, captured)
            for name, variants in self._bodies.items()
        }
        return self._operator(inputs[:own], {**step.attributes, **bodies}, len(step.outputs))


class _Variants:
    def __init__(self, body: Body, load: Callable[[Partition], BodyProgram]) -> None:
        self._scope = body.scope
        self._fetches = [str(position) for position in range(body.outputs)]
        self._variants = [(load(partition), partition.inherited) for partition in body.variants]

    def run(
        self, outer: Frame, stop: Cancellation, captured: list[Any], arguments: Sequence[Any]
    ) -> list[Any]:
        feeds = {str(n): x for n, x in enumerate([*map(_row_major, arguments), *captured])}
        example: Mapping[Symbol, int] = {}
        for (run, number), symbols in self._variants:
            constants, sizes = outer.constants.nested[number], [outer.known[s] for s in symbols]
            try:
                return run(constants, feeds, self._fetches, stop, None, tuple(sizes))
            except GuardFailure as failure:
                if failure.scope:
                    raise
                example = failure.joined(example)
        raise GuardFailure(example, scope=self._scope)


def _row_major(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray)
    return value.copy() if is_array and not value.flags.c_contiguous else value
