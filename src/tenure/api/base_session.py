"""The life of a loaded model: it opens, runs, changes and closes."""

import copy
import logging
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from tenure.api import weights as weight_files
from tenure.api.background import Background
from tenure.api.cache_entry import Entry
from tenure.api.context import Context
from tenure.api.feeds import FeedChecker
from tenure.api.functions import BoundLibrary, Change, FunctionLibrary
from tenure.api.options import RunOptions
from tenure.api.profiling import Profile
from tenure.api.resources import Options, ProviderList, Resources, choose_providers
from tenure.api.runner import Runner
from tenure.api.settings import Settings
from tenure.api.weights import WeightInfo
from tenure.core.budget import limited_to
from tenure.core.cancellation import Cancellation
from tenure.core.errors import EPFail
from tenure.core.exhaustion import naming_exhaustion
from tenure.core.lazy import overridable
from tenure.core.locks import ProcessLock
from tenure.core.ownership import Owner
from tenure.runtime import memory
from tenure.runtime.plan import Plan
from tenure.runtime.source import Source
from tenure.runtime.splits import BatchAxes
from tenure.runtime.team import Seat

if TYPE_CHECKING:
    from tenure.graph.load import Model

Names = Sequence[str] | None
Feeds = Mapping[str, Any]

CPU_ONLY = choose_providers(None, None)

_log = logging.getLogger("tenure")


class Session:
    """`InferenceSession`, less the ways to name a model and onnxruntime's accessors."""

    _enable_fallback = False  # whether to move to the CPU when a provider fails in a run

    def __init__(
        self, read: Callable[[Entry], Source], settings: Settings, context: Context | None
    ) -> None:
        self._settings, self._context, self._switching = settings, context, ProcessLock()
        options = settings.options
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        with naming_exhaustion("the load"), ExitStack() as on_failure:
            self._resources = (
                context._resources if context else Resources("the session", settings.cpu_devices)
            )
            owner = Owner("the session", self._resources.owner)
            self._outermost = owner if context else self._resources.owner
            on_failure.callback(self._outermost.close, cancel=True, wait=False)
            self._outermost.close_with(self)
            timing = self._profile and self._profile.span("session_initialization")
            with owner.lease(), timing or nullcontext():
                self._load(read, owner)
            on_failure.pop_all()

    def _load(self, read: Callable[[Entry], Source], owner: Owner) -> None:
        owner.own(None, lambda _: memory.return_heap())
        _log.info("reading the model")
        entry = Entry(owner, self)
        with limited_to(self._settings.memory_limit):
            source = read(entry)
        setup = self._settings.setup(self._resources, entry)
        self._feeds = FeedChecker(source, is_unsplit=setup.site is None and len(setup.devices) == 1)
        self._weights = weight_files.describe(source)
        self._inputs, self._overridable = source.inputs, source.overridable
        self._outputs, self._metadata = source.outputs, source.metadata
        self._output_names = tuple(port.name for port in source.outputs)
        self._runner = Runner(source, setup, owner)
        self._background = Background(owner, threads=max(2, setup.limits.threads))
        if self._profile:
            owner.own(self._profile, Profile.end_with_session)

    def run(
        self,
        output_names: Names,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]:
        """Compute the named values, or all outputs. The results belong to the caller.

        Any value of the model's main graph can be named. `timeout` is in seconds.
        """
        cancellation, runner = _cancellation(timeout, run_options), self._runner
        try:
            with runner.owner.lease(cancellation):
                if runner.current.has_peers:
                    return self._prepare(output_names, input_feed, cancellation)()
                feeds = self._feeds.check(input_feed)
                fetches = self._fetches(output_names)
                return self._execute(fetches, feeds, cancellation)
        except (MemoryError, OSError):
            with naming_exhaustion("the run"):  # only now, since it would slow a small run
                raise

    async def arun(
        self,
        output_names: Names,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]:
        """`run`, on another thread. Cancelling the task cancels the run, and waits for its end."""
        # With a trigger, its planning outlives a task that is cancelled.
        cancellation = _cancellation(math.inf if timeout is None else timeout, run_options)
        work = self._prepare(output_names, input_feed, cancellation)
        return await self._background.wait_for(work, cancellation)

    def run_async(
        self,
        output_names: Names,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Return at once. Another thread calls `callback(results, user_data, error)`.

        `error` is "" on success, and otherwise `results` is empty. The feeds are copied, and the
        session stays open until the callback has returned.
        """
        cancellation = _cancellation(None, run_options)
        work = self._prepare(output_names, input_feed, cancellation, copies=True)

        def run_and_report(work: Callable[[], list[Any]]) -> None:
            try:
                results, problem = work(), ""
            except Exception as error:
                results, problem = [], str(error)
            try:
                callback(results, user_data, problem)
            except Exception:
                _log.exception("the callback of run_async failed")

        self._background.submit(work, cancellation, through=run_and_report)

    @overridable
    def plan(self) -> Plan:
        """The steps that compute the model's outputs. Print it, or iterate over it."""
        return self._runner.current.plans[0]

    @overridable
    def batch_axes(self) -> BatchAxes | None:
        """Along which axes requests can be joined or cut, or None if that is not proven safe.

        `.inputs` and `.outputs` map names to axes. Row i of every output depends only on row i of
        those inputs, and on the whole of any input that is not listed.
        """
        return self._runner.current.plans[0].batch_axes

    @overridable
    def weights(self) -> Mapping[str, WeightInfo]:
        """The name, shape and dtype of each weight, by name."""
        return MappingProxyType(self._weights)

    def update_weights(self, weights: "Mapping[str, Any] | Model") -> None:
        """Replace some or all weights, while runs go on. If this raises, nothing has changed.

        They come as a dict, a .npz or .safetensors file, or another export of the same graph. A
        run sees wholly the old weights or the new, and the new if it begins after this returns.
        """
        with self._runner.owner.lease(), naming_exhaustion("the update"):
            if isinstance(weights, Mapping):
                arrays = weight_files.from_mapping(weights, self._weights)
                self._runner.update_weights(lambda _: arrays)
            else:
                self._runner.update_weights(partial(weight_files.from_file, weights))
                memory.return_heap()

    @overridable
    def functions(self) -> FunctionLibrary:
        """The model's own functions, over a copy of its context's from the time of the load."""

        def commit(change: Change) -> None:
            with self._runner.owner.lease():
                self._runner.change_functions(change)

        return BoundLibrary(lambda: self._runner.current.functions, commit)

    def set_providers(
        self,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
    ) -> None:
        """Plan the model anew, while runs go on. If this raises, nothing has changed."""
        chosen = choose_providers(providers, provider_options)
        with self._runner.owner.lease(), self._switching.held(), naming_exhaustion("the switch"):
            self._runner.change_providers(self._resources.providers(chosen))
            self._settings = replace(self._settings, providers=chosen)

    def close(self, *, cancel: bool = False) -> None:
        """Refuse new runs, wait for those under way or cancel them, and free all. Repeatable."""
        self._outermost.close(cancel=cancel)

    def __enter__(self) -> Self:
        with self._runner.owner.lease():
            return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _prepare(
        self, names: Names, given: Feeds, cancellation: Cancellation, *, copies: bool = False
    ) -> Callable[[], list[Any]]:
        """A run to be made later. It takes its turn among peers now, so even bad feeds count."""
        runner = self._runner
        with runner.owner.lease(), ExitStack() as turn, naming_exhaustion("the run"):
            seat = turn.enter_context(runner.take_seat()) if runner.current.has_peers else None
            feeds = self._feeds.check(given)
            feeds = copy.deepcopy(feeds) if copies else feeds
            fetches = self._fetches(names)
            rest_of_turn = turn.pop_all()

        def work() -> list[Any]:
            with rest_of_turn, naming_exhaustion("the run"):
                cancellation.check()
                return self._execute(fetches, feeds, cancellation, seat)

        return work

    def _execute(
        self, fetches: Sequence[str], feeds: Feeds, stop: Cancellation, seat: Seat | None = None
    ) -> list[Any]:
        runner, ranks, profile = self._runner, self._feeds.ranks(feeds), self._profile
        providers = self._settings.providers
        try:
            if profile is None or not profile.is_recording:
                return runner.run(fetches, feeds, ranks, stop, seat)
            with profile.span("model_run"):
                return runner.run(fetches, feeds, ranks, stop, seat)
        except EPFail as error:
            if not self._enable_fallback or providers == CPU_ONLY or seat:  # peers would not retry
                raise
            announce_fallback(error)
        self.set_providers()
        return self._execute(fetches, feeds, stop)

    def _fetches(self, names: Names) -> tuple[str, ...]:
        if isinstance(names, str):
            raise TypeError(f"output_names is a list of names: try [{names!r}]")
        if not names:
            return self._output_names
        return names if isinstance(names, tuple) else tuple(names)


def announce_fallback(error: Exception) -> None:
    message = f"falling back to {[*CPU_ONLY]}, since the providers asked for failed: {error}"
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _cancellation(timeout: float | None, run_options: RunOptions | None) -> Cancellation:
    if run_options is not None and not hasattr(run_options, "terminate"):
        raise TypeError(f"run_options is {run_options!r}, not a RunOptions. Did you mean timeout=?")
    return Cancellation(timeout, run_options)
