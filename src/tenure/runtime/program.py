"""A plan made ready to run in this process: code linked, constants in place, steps walked."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from tenure import ops
from tenure.core.cancellation import Cancellation
from tenure.core.errors import Error, Fail, Internal, ResourceExhausted
from tenure.core.ownership import Owner
from tenure.jit.backend import Library
from tenure.jit.pool import POOL
from tenure.jit.scheduler import JOB_CULPRIT, JOB_FAULTED, Job
from tenure.runtime import memory
from tenure.runtime.constants import ConstantStore
from tenure.runtime.frame import Frame, Limits
from tenure.runtime.layout import Layout
from tenure.runtime.plan import (
    CULPRIT,
    THREADS,
    CallStep,
    Constant,
    Fed,
    HostStep,
    NativeStep,
    Plan,
    PrivateStep,
    Result,
    Returned,
    spell,
)
from tenure.runtime.views import Operand, View

Function: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
Loader: TypeAlias = Callable[[PrivateStep], AbstractContextManager[Function]]
Action: TypeAlias = Callable[[Frame, Cancellation], None]

(_THREADS,), (_CULPRIT,) = THREADS.symbols, CULPRIT.symbols


class Program:
    """Any number of threads may run it at once, each under a lease on `owner`."""

    def __init__(
        self, plan: Plan, store: ConstantStore, limits: Limits, load: Loader, owner: Owner
    ) -> None:
        self.plan = plan
        self._limits = limits
        self._layout = layout = Layout(plan)
        homes = list(zip(layout.homes, plan.buffers, strict=True))
        self._feeds = [(home, b) for home, b in homes if isinstance(b, Fed)]
        self._per_run = [home for home, b in homes if isinstance(b, Fed | Result | Returned)]
        self._addressed = {o.buffer for step in layout.native_steps for o in step.operands}
        self._addressed_homes = {layout.homes[buffer] for buffer in self._addressed}

        self._kernels: dict[int, int] = {}
        if layout.native_steps:
            library = owner.own(Library(step.code for step in layout.native_steps), Library.close)
            self._kernels = {home: library.address(name) for name, home in layout.kernels.items()}

        recipes = {home: b.recipe for home, b in homes if isinstance(b, Constant)}
        self._constant_bytes = sum(recipe.nbytes for recipe in recipes.values())
        memory.check_room(self._constant_bytes, limits.memory, "the model's weights")
        arrays = store.fetch(list(recipes.values()))
        self._constants = owner.own(dict(zip(recipes, arrays, strict=True)), dict.clear)
        self._actions = self._sequence(load, owner.own(ExitStack(), ExitStack.close))
        self._idle_frames: list[Frame] = owner.own([], _release_frames)

    def run(
        self, feeds: Mapping[str, Any], fetches: Sequence[str], cancellation: Cancellation
    ) -> list[Any]:
        """`feeds` match the plan's inputs. Raises `Unmet` if their sizes need another plan."""
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            frame.known = known = {_THREADS: POOL.threads}
            for home, fed in self._feeds:
                feed = feeds[fed.name]
                for symbol in fed.symbols:
                    known[symbol] = feed.shape[symbol.axis]
                self._place(frame, home, feed)
            frame.bind(0)
            cancellation.check()
            for action in self._actions:
                action(frame, cancellation)
            return self._collect(frame, fetches)
        except MemoryError as error:
            raise ResourceExhausted(f"the run ran out of memory: {error}") from None
        finally:
            for home in self._per_run:
                frame.objects.pop(home, None)
            if len(self._idle_frames) < max(2, POOL.threads):
                self._idle_frames.append(frame)
            else:
                frame.release()

    def _new_frame(self) -> Frame:
        frame = Frame(self._layout, self._limits, self._constant_bytes)
        for home, address in self._kernels.items():
            frame.registers[home] = address
        for home, constant in self._constants.items():
            self._place(frame, home, constant)
        return frame

    def _place(self, frame: Frame, home: int, value: Any) -> None:
        if home in self._addressed_homes:
            frame.hold(home, value)
        else:
            frame.objects[home] = value

    def _sequence(self, load: Loader, loaded: ExitStack) -> list[Action]:
        """One action for each stretch of native steps, and one for each other step."""
        homes, buffers = self._layout.homes, self.plan.buffers
        last_readers = {o.buffer: step for step in self.plan for o in step.operands}
        for output in self.plan.outputs.values():
            last_readers.pop(output.buffer, None)
        finished_with: dict[int, list[int]] = {}
        for buffer, step in last_readers.items():
            if isinstance(buffers[buffer], Returned):
                finished_with.setdefault(id(step), []).append(homes[buffer])

        actions: list[Action] = []
        walked = phase = 0
        for native, group in groupby(self.plan, lambda step: isinstance(step, NativeStep)):
            steps = list(group)
            if native:
                actions.append(partial(_walk, self._layout, walked, walked + len(steps)))
                walked += len(steps)
            for step in steps:
                if isinstance(step, CallStep):
                    phase += bool(step.binds)
                    actions.append(partial(_call, step, _function(step, load, loaded), phase))
                if spent := finished_with.get(id(step)):
                    actions.append(partial(_drop, spent))
        return actions

    def _collect(self, frame: Frame, fetches: Sequence[str]) -> list[Any]:
        """Results belong to the caller: each is writable, and shares memory with nothing."""
        results, given = [], set()
        for name in fetches:
            operand = self.plan.outputs[name]
            buffer = self.plan.buffers[operand.buffer]
            held = frame.objects[self._layout.homes[operand.buffer]]
            if operand.buffer not in given and _is_all_of(operand, buffer):
                given.add(operand.buffer)
                results.append(held)
            else:
                results.append(np.array(frame.read(operand), order="C"))
        return results


def _is_all_of(operand: Operand, buffer: object) -> bool:
    return isinstance(buffer, Result) and operand == View.dense(operand.buffer, *buffer)


def _function(step: CallStep, load: Loader, loaded: ExitStack) -> Function:
    if isinstance(step, HostStep):
        operator = ops.get(step.operator)
        return partial(operator, attributes=step.attributes, outputs=len(step.outputs))
    assert isinstance(step, PrivateStep)
    return loaded.enter_context(load(step))


def _walk(layout: Layout, first: int, last: int, frame: Frame, cancellation: Cancellation) -> None:
    job = frame.job
    job[Job.STEP], job[Job.LAST_STEP], job[Job.TICKET], job[JOB_FAULTED] = first, last, 0, 0
    while job[Job.STEP] < last:
        POOL.walk(job.buffer_info()[0], job[Job.THREADS])
        if job[JOB_FAULTED]:
            fault = layout.native_steps[job[Job.STEP]].fault
            assert fault is not None
            raise fault.error(spell(fault.message, {**frame.known, _CULPRIT: job[JOB_CULPRIT]}))
        cancellation.check()


def _call(
    step: CallStep, function: Function, phase: int, frame: Frame, cancellation: Cancellation
) -> None:
    inputs = [operand and frame.read(operand) for operand in step.inputs]
    try:
        values = function(inputs)
    except Exception as error:
        raise blame(step.origins[0], error, inputs) from error
    if len(values) != len(step.outputs):
        raise Internal(f"{step.origins[0]} gave {len(values)} of {len(step.outputs)} outputs")
    for symbol, output in step.binds:  # a wrong rank is reported below
        frame.known[symbol] = dict(enumerate(values[output].shape)).get(symbol.axis, 0)
    if step.binds:
        frame.bind(phase)
    for operand, value in zip(step.outputs, values, strict=True):
        # Kernels trust the plan's shapes, so nothing else may reach them.
        if isinstance(operand, View):
            planned = operand.dtype, frame.shape(operand.shape)
            if (value.dtype, value.shape) != planned:
                found = f"{value.dtype} of shape {value.shape}"
                raise Internal(f"{step.origins[0]} gave {found}, not {planned[0]} of {planned[1]}")
        # An input's slot may be reused while the output is still needed.
        borrowed = any(x is not None and np.may_share_memory(value, x) for x in inputs)
        frame.write(operand, value.copy() if borrowed else value)
    cancellation.check()


def _drop(homes: Sequence[int], frame: Frame, _: Cancellation) -> None:
    for home in homes:
        del frame.objects[home]


def blame(node: object, error: Exception, inputs: Sequence[Any]) -> Error:
    """An operator's exception as one of ours, naming the node."""
    shapes = ", ".join(str(np.shape(x)) for x in inputs if x is not None)
    if isinstance(error, Error):
        return type(error)(f"{node}: {error.detail}")
    kind = ResourceExhausted if isinstance(error, MemoryError) else Fail
    return kind(f"{node} failed on inputs of shapes {shapes}: {error}")


def _release_frames(frames: list[Frame]) -> None:
    while frames:
        frames.pop().release()
