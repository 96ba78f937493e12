"""One device's partition of a plan, made ready to run in this process."""

import threading
import time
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
from tenure.core.errors import Fail, ResourceExhausted
from tenure.core.lazy import lazy
from tenure.core.ownership import Owner
from tenure.jit.backend import Library
from tenure.jit.pool import POOL
from tenure.jit.scheduler import JOB_AGAIN, JOB_CULPRIT, JOB_FAULTED, JOB_ROUND, Job
from tenure.runtime.calls import Work, call
from tenure.runtime.checked import CheckedFrame, Warden
from tenure.runtime.constants import ConstantStore
from tenure.runtime.device_memory import DeviceMemory
from tenure.runtime.exchange import Exchange
from tenure.runtime.fences import sealed_copy
from tenure.runtime.frame import NO_CONSTANTS, Frame, Limits, PlacedConstants, Unmet
from tenure.runtime.layout import Layout
from tenure.runtime.nested import Inner, Nested
from tenure.runtime.plan import (
    CULPRIT,
    NOT_FINITE,
    CallStep,
    Constant,
    Fed,
    HostStep,
    NativeStep,
    NestedStep,
    Partition,
    PrivateStep,
    Result,
    Returned,
    Step,
    TransferStep,
    spell,
)
from tenure.runtime.trace import EVENTS, MOST_EVENTS, Event
from tenure.runtime.values import copied, holds_maps, shape_of
from tenure.runtime.views import View

Function: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
Loader: TypeAlias = Callable[[PrivateStep], AbstractContextManager[Function]]
Action: TypeAlias = Callable[[Frame, Cancellation, Exchange | None], None]

# As plain integers, which are quicker to look up than members of an enum.
_STEP, _LAST_STEP, _TICKET, _THREADS = map(int, (Job.STEP, Job.LAST_STEP, Job.TICKET, Job.THREADS))


class Program:
    """Any number of threads may run it at once, for as long as `owner` is open."""

    def __init__(
        self,
        partition: Partition,
        limits: Limits,
        load: Loader,
        owner: Owner,
        memories: Mapping[str, DeviceMemory] | None = None,
        *,
        is_body: bool = False,
    ) -> None:
        self._partition = partition
        self._is_body = is_body
        self._limits = limits
        self._layout = layout = Layout(partition)
        homes = list(zip(layout.homes, partition.buffers, strict=True))
        self._feeds = [(home, b.name, b.dtype) for home, b in homes if isinstance(b, Fed)]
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
            unlink = Library.revoke if limits.checked else Library.close
            library = owner.own(Library(step.code for step in layout.native_steps), unlink)
            self._kernels = {home: library.address(name) for name, home in layout.kernels.items()}
        self._nested: list[Program] = []
        loaded = owner.own(ExitStack(), ExitStack.close)
        self._works = {
            id(step): self._work(step, load, loaded, owner)
            for step in partition.steps
            if isinstance(step, CallStep)
        }
        self._actions = self._sequence(timed=False)
        self._idle_frames: list[Frame] = owner.own([], _release_frames)
        self._most_idle_frames = max(2, POOL.threads)

    def constants(self, store: ConstantStore) -> PlacedConstants:
        arrays = store.fetch(list(self._recipes.values()))
        if self._limits.checked:
            arrays = [*map(sealed_copy, arrays)]
        nested = [program.constants(store) for program in self._nested]
        return PlacedConstants(dict(zip(self._recipes, arrays, strict=True)), nested)

    def run(
        self,
        constants: PlacedConstants,
        feeds: Mapping[str, Any],
        fetches: Sequence[str],
        cancellation: Cancellation,
        exchange: Exchange | None,
        inherited: tuple[int, ...] = (),
    ) -> list[Any]:
        """Tensors in `feeds` are row-major and aligned, and have the sizes that the plan fixes."""
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = self._new_frame()
        try:
            frame.use(constants)
            shapes = []
            for home, name, dtype in self._feeds:
                feed = feeds.get(name)
                if dtype is None:
                    frame.objects[home] = feed
                    shapes.append(shape_of(feed))
                elif isinstance(feed, np.ndarray) and feed.dtype == dtype:
                    frame.hold(home, feed)
                    shapes.append(feed.shape)
                else:
                    raise Fail(f"input {name} of its body is not a tensor of {dtype}")
            shapes.append(inherited)
            frame.bind(0, shapes)
            cancellation.check()
            for action in self._actions if EVENTS.get() is None else self._timed_actions:
                action(frame, cancellation, exchange)
            frame.learn_pace()
            return self._collect(frame, fetches)
        except MemoryError as error:
            raise ResourceExhausted(f"the run ran out of memory: {error}") from None
        finally:
            frame.constants = NO_CONSTANTS
            for home in self._per_run:
                frame.objects.pop(home, None)
            if len(self._idle_frames) < self._most_idle_frames:
                self._idle_frames.append(frame)
            else:
                frame.release()

    def _new_frame(self) -> Frame:
        kind = CheckedFrame if self._limits.checked else Frame
        frame = kind(self._layout, self._limits, self._constant_bytes)
        for home, address in self._kernels.items():
            frame.registers[home] = address
        return frame

    def _work(self, step: CallStep, load: Loader, loaded: ExitStack, owner: Owner) -> Work:
        def ready(body: Partition) -> Inner:
            self._nested.append(Program(body, self._limits, load, owner, is_body=True))
            return Inner(self._nested[-1], len(self._nested) - 1)

        if isinstance(step, NestedStep):
            return Nested(step, ready)
        if isinstance(step, TransferStep):
            return partial(_transfer, step)
        if isinstance(step, HostStep):
            operator, count = ops.get(step.operator), len(step.outputs)
            calls = operator.attributes_by_call(step.attributes)
            return lambda inputs, *_: operator(inputs, next(calls), count)
        assert isinstance(step, PrivateStep)
        function = loaded.enter_context(load(step))
        return lambda inputs, *_: function(inputs)

    @lazy
    def _timed_actions(self) -> list[Action]:
        return self._sequence(timed=True)

    def _sequence(self, *, timed: bool) -> list[Action]:
        """An action for each step. Native steps in a row share one, unless timed or checked."""
        partition, layout = self._partition, self._layout
        last_readers = {o.buffer: id(step) for step in partition.steps for o in step.operands}
        for output in partition.outputs.values():
            last_readers.pop(output.buffer, None)
        spent_after: defaultdict[int, list[int]] = defaultdict(list)
        for buffer, reader in last_readers.items():
            if isinstance(partition.buffers[buffer], Returned):
                spent_after[reader].append(layout.homes[buffer])
        warden = Warden(partition, layout.homes) if self._limits.checked else None

        def stretch(step: Step) -> int:
            return 0 if isinstance(step, NativeStep) and not (timed or warden) else id(step)

        actions: list[Action] = []
        walked = phase = 0
        for _, group in groupby(partition.steps, stretch):
            first, *others = group
            if isinstance(first, CallStep):
                phase += bool(first.binds)
                action = partial(call, first, self._works[id(first)], phase)
            else:
                action = partial(_walk, layout, phase, walked, walked := walked + 1 + len(others))
            action = partial(_timed, first, action) if timed else action
            actions.append(warden.around(first, action) if warden else action)
            if spent := [home for s in (first, *others) for home in spent_after.get(id(s), ())]:
                actions.append(partial(_drop, spent))
        return actions

    def _collect(self, frame: Frame, fetches: Sequence[str]) -> list[Any]:
        """Results belong to the caller: each is writable, and shares memory with nothing."""
        results: list[Any] = []
        given = []
        for name in fetches:
            home = self._whole_results.get(name)
            if home is None or home in given:
                value = frame.read(self._partition.outputs[name])
                if type(value) is np.ndarray:
                    value = value.copy()
                elif self._is_body:
                    pass  # a sequence that grows in a loop must not be copied in every iteration
                elif not holds_maps(value) or id(value) in map(id, results):
                    value = copied(value)
                results.append(value)
            else:
                results.append(frame.objects[home])
                given.append(home)
        return results


def _transfer(
    step: TransferStep, inputs: list[Any], _: Frame, stop: Cancellation, exchange: Exchange | None
) -> Sequence[Any]:
    assert exchange is not None
    return exchange(step, inputs, stop)


def _walk(
    layout: Layout,
    phase: int,
    first: int,
    last: int,
    frame: Frame,
    cancellation: Cancellation,
    _: object,
) -> None:
    job = frame.job
    job[_STEP], job[_LAST_STEP] = first, last
    job[_TICKET] = job[JOB_FAULTED] = job[JOB_ROUND] = job[JOB_AGAIN] = 0
    while True:
        POOL.walk(frame.job_address, job[_THREADS])
        if job[JOB_FAULTED]:
            fault = layout.native_steps[job[_STEP]].fault
            assert fault is not None
            if fault.error is None:
                raise Unmet(frame.sizes_up_to(phase) | {NOT_FINITE: 1})
            known = frame.known | dict.fromkeys(CULPRIT.symbols, job[JOB_CULPRIT])
            raise fault.error(spell(fault.message, known))
        cancellation.check()
        if job[_STEP] == last:
            return


def _timed(step: Step, action: Action, frame: Frame, *rest: Any) -> None:
    start = time.perf_counter_ns()
    action(frame, *rest)
    stop = time.perf_counter_ns()
    if (events := EVENTS.get()) is not None and len(events) < MOST_EVENTS:
        products = frame.size(step.products) if isinstance(step, NativeStep) else 0
        events.append(Event(step, start, stop, threading.get_native_id(), products=products))


def _drop(homes: Sequence[int], frame: Frame, *_: object) -> None:
    for home in homes:
        del frame.objects[home]


def _release_frames(frames: list[Frame]) -> None:
    while frames:
        frames.pop().release()
