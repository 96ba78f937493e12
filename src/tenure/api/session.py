"""onnxruntime's `InferenceSession`, with an end to its life and weights that can change."""

import copy
import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

from tenure.api import weights as weight_files
from tenure.api.background import Background
from tenure.api.binding import IOBinding
from tenure.api.cache_entry import Entry
from tenure.api.context import Context
from tenure.api.descriptions import NodeArg, node_args, with_inference
from tenure.api.feeds import FeedChecker
from tenure.api.functions import BoundLibrary, Change, FunctionLibrary
from tenure.api.opening import open_model, open_pickled
from tenure.api.options import RunOptions, SessionOptions
from tenure.api.profiling import Profile
from tenure.api.resources import Options, ProviderList, Resources, choose_providers
from tenure.api.runner import Runner
from tenure.api.settings import Settings
from tenure.api.statuses import EPFail
from tenure.api.values import OrtValue
from tenure.api.weights import WeightInfo
from tenure.core.budget import limited_to
from tenure.core.cancellation import Cancellation
from tenure.core.errors import InvalidArgument
from tenure.core.locks import ProcessLock
from tenure.core.ownership import Owner
from tenure.runtime import memory
from tenure.runtime.devices import Device
from tenure.runtime.plan import Plan
from tenure.runtime.source import ModelMetadata, Source
from tenure.runtime.splits import BatchAxes, Way
from tenure.runtime.team import Seat

if TYPE_CHECKING:
    from tenure.graph.load import Model

Names = Sequence[str] | None
Feeds = Mapping[str, Any]

_log = logging.getLogger("tenure")
_PICKLE_FORMAT = 1
_CPU_ONLY = choose_providers(None, None)


class InferenceSession:
    """A loaded model. Any number of threads may run it at once.

    `close`, or the end of a `with` block, gives its memory back. So does dropping it.

    Without a `context`, it has one of its own. It runs on the first of `devices`, which are all
    the context's by default, unless `split` or the model's own annotations spread it over them.
    """

    def __init__(
        self,
        path_or_bytes: "Model",
        sess_options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
        *,
        memory_limit: int | None = None,
        context: Context | None = None,
        devices: Sequence[str | Device] | None = None,
        split: Way | None = None,
        enable_fallback: bool = True,
        **_: object,  # onnxruntime, too, ignores keywords that it does not know
    ) -> None:
        if not isinstance(context, Context | None):
            raise TypeError(f"context must be a tenure.Context, not {type(context).__name__}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options must be a SessionOptions, not {type(sess_options)}")
        options = sess_options or SessionOptions()
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = str(path_or_bytes) if is_path else None
        self._falls_back = bool(int(enable_fallback))
        library = context.functions.snapshot() if context else {}
        read = partial(open_model, path_or_bytes, options, library, memory_limit)
        providers, chosen = providers or [*options._providers.items()], None
        settings = Settings.of(options, _CPU_ONLY, memory_limit, context, devices, split)
        try:
            chosen = choose_providers(providers, provider_options)
            chosen = context._choice if context and not providers else chosen
            self._open(read, replace(settings, providers=chosen), context)
        except (ValueError, RuntimeError) as error:
            if not self._falls_back or chosen == _CPU_ONLY:
                raise
            _announce_fallback(error)
            self._open(read, settings, context)

    def _open(
        self, read: Callable[[Entry], Source], settings: Settings, context: Context | None
    ) -> None:
        self._settings, self._context, self._switching = settings, context, ProcessLock()
        options = settings.options
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._resources = resources = (
            context._resources if context else Resources("the session", settings.cpu_devices)
        )
        owner = Owner("the session", resources.owner)
        self._outermost = owner if context else resources.owner
        try:
            self._outermost.close_with(self)
            timing = (
                self._profile.span("session_initialization") if self._profile else nullcontext()
            )
            with owner.lease(), timing:
                owner.own(None, lambda _: memory.return_heap())
                _log.info("reading the model")
                entry = Entry(owner, self)
                with limited_to(settings.memory_limit):
                    source = read(entry)
                setup = settings.setup(resources, entry)
                self._runner = Runner(source, setup, owner)
                self._background = Background(owner, threads=max(2, setup.limits.threads))
                if self._profile:
                    owner.own(self._profile, Profile.end_with_session)
        except BaseException:
            self._outermost.close(wait=False)
            raise
        self._feeds, self._weights = FeedChecker(source), weight_files.describe(source)
        self._inputs, self._overridable = source.inputs, source.overridable
        self._outputs, self._metadata = source.outputs, source.metadata
        self._output_names = tuple(port.name for port in source.outputs)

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
        with runner.owner.lease(cancellation):
            if runner.current.has_peers:
                return self._prepare(output_names, input_feed, cancellation)()
            feeds = self._feeds.check(input_feed)
            fetches = self._fetches(output_names)
            return self._execute(fetches, feeds, cancellation)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self.run(output_names, input_dict_ort_values, run_options)
        declared = {port.name: port.type for port in self._outputs}
        names = self._fetches(output_names)
        return [OrtValue(r, declared.get(n, "")) for n, r in zip(names, results, strict=True)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("the IOBinding belongs to another session")
        iobinding._run(run_options)

    async def arun(
        self,
        output_names: Names,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]:
        """`run`, on another thread. Cancelling the task cancels the run, and waits for its end."""
        cancellation = _cancellation(timeout, run_options)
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

        def run_and_report(_keeps_alive: object = self) -> None:
            try:
                results, problem = work(), ""
            except Exception as error:
                results, problem = [], str(error)
            try:
                callback(results, user_data, problem)
            except Exception:
                _log.exception("the callback of run_async failed")

        self._background.submit(run_and_report, cancellation)

    def _prepare(
        self, names: Names, given: Feeds, cancellation: Cancellation, *, copies: bool = False
    ) -> Callable[[], list[Any]]:
        """A run to be made later. It takes its turn among peers now, so even bad feeds count."""
        runner = self._runner
        with runner.owner.lease(), ExitStack() as turn:
            seat = turn.enter_context(runner.take_seat()) if runner.current.has_peers else None
            feeds = self._feeds.check(given)
            feeds = copy.deepcopy(feeds) if copies else feeds
            fetches = self._fetches(names)
            rest_of_turn = turn.pop_all()

        def work() -> list[Any]:
            with rest_of_turn:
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
            if not self._falls_back or providers == _CPU_ONLY or seat:  # peers would not retry
                raise
            _announce_fallback(error)
        self.set_providers()
        return self._execute(fetches, feeds, stop)

    def _fetches(self, names: Names) -> tuple[str, ...]:
        if isinstance(names, str):
            raise TypeError(f"output_names is a list of names: try [{names!r}]")
        return tuple(names) if names else self._output_names

    @property
    def weights(self) -> Mapping[str, WeightInfo]:
        """The name, shape and dtype of each weight, by name."""
        return MappingProxyType(self._weights)

    def update_weights(self, weights: "Mapping[str, Any] | Model") -> None:
        """Replace some or all weights, while runs go on. If this raises, nothing has changed.

        They come as a dict, a .npz or .safetensors file, or another export of the same graph. A
        run sees wholly the old weights or the new, and the new if it begins after this returns.
        """
        with self._runner.owner.lease():
            if isinstance(weights, Mapping):
                arrays = weight_files.from_mapping(weights, self._weights)
                self._runner.update_weights(lambda _: arrays)
            else:
                self._runner.update_weights(partial(weight_files.from_file, weights))
                memory.return_heap()

    @property
    def functions(self) -> FunctionLibrary:
        """The model's own functions, over a copy of its context's from the time of the load."""

        def commit(change: Change) -> None:
            with self._runner.owner.lease():
                self._runner.change_functions(change)

        return BoundLibrary(lambda: self._runner.current.functions, commit)

    def close(self, *, cancel: bool = False) -> None:
        """Refuse new runs, wait for those under way or cancel them, and free all. Repeatable."""
        self._outermost.close(cancel=cancel)

    def __enter__(self) -> Self:
        with self._runner.owner.lease():
            return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """Pickles may be stored, so this is ONNX, arrays and built-in types, and is versioned."""
        from tenure.graph.load import skeleton_with_functions

        with self._runner.owner.lease():
            source = self._runner.source()
            return {
                "format": _PICKLE_FORMAT,
                "model": skeleton_with_functions(source),
                "weights": dict(source.weights),
                "path": self._model_path,
                "settings": self._settings.to_plain(),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise InvalidArgument("the session was pickled by a newer release of Tenure")
        self._model_path, self._falls_back = state["path"], True
        settings = Settings.from_plain(state["settings"])
        read = partial(open_pickled, state["model"], state["weights"], settings.memory_limit)
        self._open(read, settings, None)

    @property
    def plan(self) -> Plan:
        """The steps that compute the model's outputs. Print it, or iterate over it."""
        return self._runner.current.plans[0]

    @property
    def batch_axes(self) -> BatchAxes | None:
        """Along which axes requests can be joined or cut, or None if that is not proven safe.

        `.inputs` and `.outputs` map names to axes. Row i of every output depends only on row i of
        those inputs, and on the whole of any input that is not listed.
        """
        return self.plan.batch_axes

    def get_inputs(self) -> list[NodeArg]:
        return node_args(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return node_args(with_inference(self._outputs, self._inputs, self.plan))

    def get_overridable_initializers(self) -> list[NodeArg]:
        return node_args(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._metadata)

    def get_session_options(self) -> SessionOptions:
        return copy.copy(self._settings.options)

    def get_providers(self) -> list[str]:
        return list(self._settings.providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._settings.providers)

    def set_providers(
        self,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
    ) -> None:
        """Plan the model anew, while runs go on. If this raises, nothing has changed."""
        chosen = choose_providers(providers, provider_options)
        with self._runner.owner.lease(), self._switching.held():
            self._runner.change_providers(self._resources.providers(chosen))
            self._settings = replace(self._settings, providers=chosen)

    def enable_fallback(self) -> None:
        """When a provider raises `EPFail` in a run, move to the CPU and run again."""
        self._falls_back = True

    def disable_fallback(self) -> None:
        self._falls_back = False

    def end_profiling(self) -> str:
        """Write the profile and return its file's name, or "" if there is none to write."""
        return self._profile.end() if self._profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_time_ns if self._profile else 0


def _announce_fallback(error: Exception) -> None:
    message = f"falling back to {[*_CPU_ONLY]}, since the providers asked for failed: {error}"
    warnings.warn(message, RuntimeWarning, stacklevel=3)


def _cancellation(timeout: float | None, run_options: RunOptions | None) -> Cancellation:
    if run_options is not None and not hasattr(run_options, "terminate"):
        raise TypeError(f"run_options is {run_options!r}, not a RunOptions. Did you mean timeout=?")
    return Cancellation(timeout, run_options)
