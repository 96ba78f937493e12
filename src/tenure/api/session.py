"""onnxruntime's `InferenceSession`: its constructor, its accessors, and pickling.

Runs, changes and the close are in `base_session`.
"""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from tenure.api.base_session import CPU_ONLY, Names, Session, announce_fallback
from tenure.api.base_session import Feeds as Feeds
from tenure.api.binding import IOBinding
from tenure.api.cache_entry import Entry
from tenure.api.context import Context
from tenure.api.descriptions import NodeArg, node_args, with_inference
from tenure.api.opening import open_model, open_pickled
from tenure.api.optimized_model import save_optimized_model
from tenure.api.options import RunOptions, SessionOptions
from tenure.api.resources import Options, ProviderChoice, ProviderList, choose_providers
from tenure.api.settings import Settings
from tenure.api.values import OrtValue
from tenure.core.errors import EPFail, InvalidArgument
from tenure.core.lazy import overridable
from tenure.core.system.imports import atomic_import
from tenure.runtime.devices import Device
from tenure.runtime.source import ModelMetadata, Source
from tenure.runtime.splits import Way

if TYPE_CHECKING:
    from tenure.graph.load import Model

_PICKLE_FORMAT = 1


class InferenceSession(Session):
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
        self._enable_fallback = bool(int(enable_fallback))
        library = context.functions.snapshot() if context else {}
        read = partial(open_model, path_or_bytes, options, library, memory_limit)
        settings = Settings.of(options, CPU_ONLY, memory_limit, context, devices, split)
        providers = providers or options.added_providers

        def choose() -> ProviderChoice:
            chosen = choose_providers(providers, provider_options)
            if context is None:
                return chosen
            return context._providers_for(chosen if providers else None, devices)

        self._open(read, settings, context, choose)
        try:
            save_optimized_model(self._runner.source(), settings.options, path_or_bytes)
        except BaseException:
            self.close()
            raise

    def _open(
        self,
        read: Callable[[Entry], Source],
        settings: Settings,
        context: Context | None,
        choose: Callable[[], ProviderChoice],
    ) -> None:
        """Load on the providers that `choose` gives, or on the CPU if those cannot start."""
        chosen = None
        try:
            chosen = choose()
            super().__init__(read, replace(settings, providers=chosen), context)
        except (ValueError, RuntimeError, EPFail) as error:
            if not self._enable_fallback or chosen == CPU_ONLY:
                raise
            announce_fallback(error)
            super().__init__(read, replace(settings, providers=CPU_ONLY), context)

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

    def __getstate__(self) -> dict[str, Any]:
        """Pickles may be stored, so this is ONNX, arrays and built-in types, and is versioned."""
        with atomic_import():
            from tenure.graph.load import skeleton_with_functions

        with self._runner.owner.lease():
            source = self._runner.source()
            return {
                "format": _PICKLE_FORMAT,
                "model": skeleton_with_functions(source),
                "weights": dict(source.weights),
                "path": self._model_path,
                "settings": self._settings.to_plain(),
                "enable_fallback": self._enable_fallback,
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _PICKLE_FORMAT:
            raise InvalidArgument("the session was pickled by a newer release of Tenure")
        self._model_path, self._enable_fallback = state["path"], state.get("enable_fallback", True)
        settings = Settings.from_plain(state["settings"])
        read = partial(
            open_pickled,
            state["model"],
            state["weights"],
            settings.memory_limit,
            options=settings.options,
        )
        self._open(read, settings, None, lambda: settings.providers)

    def get_inputs(self) -> list[NodeArg]:
        return node_args(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return node_args(with_inference(self._outputs, self._inputs, self._runner.current.plans[0]))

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

    def enable_fallback(self) -> None:
        """When a provider raises `EPFail` in a run, move to the CPU and run again."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def end_profiling(self) -> str:
        """Write the profile and return its file's name, or "" if there is none to write."""
        return self._profile.end() if self._profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_time_ns if self._profile else 0

    # Private in onnxruntime too, but libraries read them.
    _providers = overridable(get_providers)
    _provider_options = overridable(get_provider_options)
    _sess_options = overridable(get_session_options)
    _inputs_meta = overridable(get_inputs)
    _outputs_meta = overridable(get_outputs)
    _fallback_providers = overridable(lambda _: [*CPU_ONLY])
