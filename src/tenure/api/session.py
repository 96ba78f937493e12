"""onnxruntime's `InferenceSession`, with an end to its life."""

import copy
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

from tenure.api.context import Context, Options, ProviderList, choose_providers
from tenure.api.feeds import FeedChecker
from tenure.api.options import GraphOptimizationLevel, RunOptions, SessionOptions
from tenure.api.version import Version
from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import TYPE_NAMES
from tenure.core.errors import InvalidArgument
from tenure.core.ownership import Owner
from tenure.core.sizes import Size, Symbol, as_atom
from tenure.jit.pool import POOL
from tenure.runtime.frame import Limits
from tenure.runtime.plan import Plan
from tenure.runtime.source import ModelMetadata, Port, Source
from tenure.runtime.views import View

if TYPE_CHECKING:
    from tenure.graph.load import Model

_log = logging.getLogger("tenure")


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An axis is a length, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A loaded model. Any number of threads may run it at once.

    `close`, or the end of a `with` block, gives its memory back. So does dropping it.
    """

    def __init__(
        self,
        path_or_bytes: "Model",
        sess_options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
        *,
        memory_limit: int | None = None,
        **_: object,  # onnxruntime, too, ignores keywords that it does not know
    ) -> None:
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(
                f"sess_options must be a tenure.SessionOptions, not {type(sess_options)}"
            )
        self._options = copy.deepcopy(sess_options or SessionOptions())
        self._providers = choose_providers(providers, provider_options)
        is_path = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = str(path_or_bytes) if is_path else None
        self._context_owner = Owner("the session")
        try:
            self._context_owner.close_with(self)
            self._owner = Owner("the session", parent=self._context_owner)
            with self._owner.lease():
                self._open(path_or_bytes, memory_limit)
        except BaseException:
            self._context_owner.close(wait=False)
            raise

    def _open(self, model: object, memory_limit: int | None) -> None:
        from tenure.graph.load import load

        options = self._options
        if options.intra_op_num_threads < 0:
            raise InvalidArgument("intra_op_num_threads must be 0, for all cores, or more")
        _log.info("reading the model")
        source = load(model)
        context = Context(self._context_owner, self._providers)
        limits = Limits(
            threads=min(options.intra_op_num_threads or POOL.threads, POOL.threads),
            memory=memory_limit,
            checked=options._entries.get("tenure.checked") == "1",
        )
        optimise = options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        self._version = self._owner.own(Version(source, context, limits, optimise), Version.release)
        self._plan = self._version.first_plan()
        self._feeds = FeedChecker(source)
        self._inputs, self._overridable = source.inputs, source.overridable
        self._outputs = tuple(_with_inference(port, self._plan, source) for port in source.outputs)
        self._output_names = tuple(port.name for port in source.outputs)
        self._metadata = source.metadata

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]:
        """Compute the named values, or all outputs. The results belong to the caller.

        Any value of the model's main graph can be named. `timeout` is in seconds.
        """
        if isinstance(output_names, str):
            raise TypeError(f"output_names is a list of names: try [{output_names!r}]")
        cancellation = Cancellation(timeout, run_options)
        with self._owner.lease(cancellation):
            feeds = self._feeds.check(input_feed)
            fetches = tuple(output_names) if output_names else self._output_names
            return self._version.run(fetches, feeds, self._feeds.ranks(feeds), cancellation)

    def close(self, *, cancel: bool = False) -> None:
        """Refuse new runs, wait for those under way or cancel them, and free all. Repeatable."""
        self._context_owner.close(cancel=cancel)

    def __enter__(self) -> Self:
        with self._owner.lease():
            return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def plan(self) -> Plan:
        """The steps that compute the model's outputs. Print it, or iterate over it."""
        return self._plan

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _node_args(self._overridable)

    def get_modelmeta(self) -> ModelMetadata:
        return copy.deepcopy(self._metadata)

    def get_session_options(self) -> SessionOptions:
        return copy.deepcopy(self._options)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return copy.deepcopy(self._providers)


def _node_args(ports: Sequence[Port]) -> list[NodeArg]:
    return [NodeArg(port.name, port.type, list(port.shape or ())) for port in ports]


def _with_inference(port: Port, plan: Plan, source: Source) -> Port:
    """Fill in what the model leaves undeclared about an output."""
    view = plan.outputs[port.name]
    if not isinstance(view, View):
        return port
    names = {Symbol(p.name, axis): n for p in source.inputs for axis, n in enumerate(p.shape or ())}
    certain = all(guard.violation for guard in plan.guards)

    def axis(declared: int | str | None, size: Size) -> int | str | None:
        if isinstance(size, int):
            return size if certain or declared is None else declared
        atom = as_atom(size)
        return names.get(atom) if declared is None and isinstance(atom, Symbol) else declared

    declared = port.shape if port.shape and len(port.shape) == view.rank else (None,) * view.rank
    return replace(port, type=TYPE_NAMES[view.dtype], shape=tuple(map(axis, declared, view.shape)))
