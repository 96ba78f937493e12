"""One device's partition of a plan, made ready to run in this process."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from itertools import groupby
from typing import Any, TypeAlias

import numpy as np

from tenure import ops
from tenure.core.budget import check_room
from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import STRING
from tenure.core.errors import Error, Fail, Internal, ResourceExhausted
from tenure.core.ownership import Owner
from tenure.jit.backend import Library
from tenure.jit.pool import POOL
from tenure.jit.scheduler import JOB_CULPRIT, JOB_FAULTED, Job
from tenure.runtime import memory
from tenure.runtime.constants import ConstantStore
from tenure.runtime.exchange import Exchange
from tenure.runtime.frame import Frame, Limits, PlacedConstants
from tenure.runtime.layout import Layout
from tenure.runtime.plan import (
    CULPRIT,
    CallStep,
    Constant,
    Fed,
    HostStep,
    NativeStep,
    Partition,
    PrivateStep,
    Result,
    Returned,
    TransferStep,
    spell,
)
from tenure.runtime.views import View

Function: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
Loader: TypeAlias = Callable[[PrivateStep], AbstractContextManager[Function]]
Action: TypeAlias = Callable[[Frame, Cancellation, Exchange | None], None]

# As plain integers, which are quicker to look up than members of an enum.
_STEP, _LAST_STEP, _TICKET = int(Job.STEP), int(Job.LAST_STEP), int(Job.TICKET)


class Program:
    """Any number of threads may run it at once, for as long as `owner` is open."""

    def __init__(self, partition: Partition, limits: Limits, load: Loader, owner: Owner) -> None:
        self._partition = partition
        self._limits = limits
        self._layout = layout = Layout(partition)
        homes = list(zip(layout.homes, partition.buffers, strict=True))
        self._feeds = [(home, b.name) for home, b in homes if isinstance(b, Fed)]
        self._per_run = [home for home, b in homes if isinstance(b, Fed | Result | Returned)]
        self._recipes = {home: b.recipe for home, b in homes if isinstance(b, Constant)}
        self._constant_bytes = sum(recipe.nbytes for recipe in self._recipes.values())
        check_room(self._constant_bytes, limits.memory, "the model's weights")
        self._whole_results = {
            name: layout.homes[output.buffer]
            for name, output in partition.outputs.items()
            if isinstance(result := partition.buffers[output.buffer], Result)
            and output == View.dense(output.buffer, *result)
        }
        self._kernels: dict[int, int] = {}
        if layout.native_steps:
            library = owner.own(Library(step.code for step in layout.native_steps), Library.close)
            self._kernels = {home: library.address(name) for name, home in layout.kernels.items()}
        self._actions = self._sequence(load, owner.own(ExitStack(), ExitStack.close))
        self._idle_frames: list[Frame] = owner.own([], _release_frames)
        self._most_idle_frames = max(2, POOL.threads)

    def constants(self, store: ConstantStore) -> PlacedConstants:
        arrays = store.fetch(list(self._recipes.values()))
        if self._limits.checked:
            arrays = [a if a.dtype == STRING else memory.fenced_copy(a) for a in arrays]
        return PlacedConstants(dict(zip(self._recipes, arrays, strict=True)))

    def run(
        self,
        constants: PlacedConstants,
        feeds: Mapping[str, Any],
        fetches: Sequence[str],
        cancellation: Cancellation,
        exchange: Exchange | None,
    ) -> list[Any]:
        """`feeds` match the plan's inputs, and are row-major and aligned."""
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            frame.use(constants)
            shapes = []
            for home, name in self._feeds:
                frame.hold(home, feed := feeds[name])
                shapes.append(feed.shape)
            frame.bind(0, shapes)
            cancellation.check()
            for action in self._actions:
                action(frame, cancellation, exchange)
            return self._collect(frame, fetches)
        except MemoryError as error:
            raise ResourceExhausted(f"the run ran out of memory: {error}") from None
        finally:
            frame.constants = None
            for home in self._per_run:
                frame.objects.pop(home, None)
            if len(self._idle_frames) < self._most_idle_frames:
                self._idle_frames.append(frame)
            else:
                frame.release()

    def _new_frame(self) -> Frame:
        frame = Frame(self._layout, self._limits, self._constant_bytes)
        for home, address in self._kernels.items():
            frame.registers[home] = address
        return frame

    def _sequence(self, load: Loader, loaded: ExitStack) -> list[Action]:
        """One action for each stretch of native steps, and one for each other step."""
        partition, layout = self._partition, self._layout
        last_readers = {o.buffer: id(step) for step in partition.steps for o in step.operands}
        for output in partition.outputs.values():
            last_readers.pop(output.buffer, None)
        spent_after: defaultdict[int, list[int]] = defaultdict(list)
        for buffer, reader in last_readers.items():
            if isinstance(partition.buffers[buffer], Returned):
                spent_after[reader].append(layout.homes[buffer])

        actions: list[Action] = []
        walked = phase = 0
        for native, group in groupby(partition.steps, lambda step: isinstance(step, NativeStep)):
            steps = list(group)
            if native:
                actions.append(partial(_walk, layout, walked, walked + len(steps)))
                walked += len(steps)
            for step in steps:
                if isinstance(step, CallStep):
                    phase += bool(step.binds)
                    actions.append(partial(_call, step, _function(step, load, loaded), phase))
                if spent := spent_after.get(id(step)):
                    actions.append(partial(_drop, spent))
        return actions

    def _collect(self, frame: Frame, fetches: Sequence[str]) -> list[Any]:
        """Results belong to the caller: each is writable, and shares memory with nothing."""
        results, given = [], []
        for name in fetches:
            home = self._whole_results.get(name)
            if home is None or home in given:
                results.append(np.array(frame.read(self._partition.outputs[name]), order="C"))
            else:
                results.append(frame.objects[home])
                given.append(home)
        return results


def _function(step: CallStep, load: Loader, loaded: ExitStack) -> Function | None:
    """None for a transfer, which each run's exchange carries out."""
    if isinstance(step, HostStep):
        operator = ops.get(step.operator)
        return partial(operator, attributes=step.attributes, outputs=len(step.outputs))
    return loaded.enter_context(load(step)) if isinstance(step, PrivateStep) else None


def _walk(
    layout: Layout, first: int, last: int, frame: Frame, cancellation: Cancellation, _: object
) -> None:
    job = frame.job
    job[_STEP], job[_LAST_STEP], job[_TICKET], job[JOB_FAULTED] = first, last, 0, 0
    while True:
        POOL.walk(frame.job_address, frame.threads)
        if job[JOB_FAULTED]:
            fault = layout.native_steps[job[_STEP]].fault
            assert fault is not None
            known = frame.known | dict.fromkeys(CULPRIT.symbols, job[JOB_CULPRIT])
            raise fault.error(spell(fault.message, known))
        cancellation.check()
        if job[_STEP] == last:
            return


def _call(
    step: CallStep,
    function: Function | None,
    phase: int,
    frame: Frame,
    cancellation: Cancellation,
    exchange: Exchange | None,
) -> None:
    inputs = [None if operand is None else frame.read(operand) for operand in step.inputs]
    try:
        if function is not None:
            values = function(inputs)
        else:
            assert exchange is not None
            assert isinstance(step, TransferStep)
            values = exchange(step, inputs, cancellation)
    except Exception as error:
        raise _blame(step.origins[0], error, inputs) from error
    if len(values) != len(step.outputs):
        raise Internal(f"{step.origins[0]} gave {len(values)} of {len(step.outputs)} outputs")
    if step.binds:
        frame.bind(phase, [value.shape for value in values])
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


def _drop(homes: Sequence[int], frame: Frame, *_: object) -> None:
    for home in homes:
        del frame.objects[home]


def _blame(node: object, error: Exception, inputs: Sequence[Any]) -> Error:
    """An operator's exception as one of ours, naming the node."""
    if isinstance(error, Error):
        return type(error)(f"{node}: {error.detail}")
    shapes = ", ".join(str(np.shape(x)) for x in inputs if x is not None)
    kind = ResourceExhausted if isinstance(error, MemoryError) else Fail
    return kind(f"{node} failed on inputs of shapes {shapes}: {error}")


def _release_frames(frames: list[Frame]) -> None:
    while frames:
        frames.pop().release()
