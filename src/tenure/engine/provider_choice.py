"""Reads a caller's list of providers and their options."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tenure.providers.cpu import CpuProvider
from tenure.providers.registry import PROVIDERS, get_available_providers

Options: TypeAlias = Mapping[Any, Any]
ProviderList: TypeAlias = Sequence[str | tuple[str, Options]]
ProviderChoice: TypeAlias = dict[str, dict[str, str]]  # options by name, in priority order


def choose_providers(
    providers: ProviderList | None, provider_options: Sequence[Options] | None
) -> ProviderChoice:
    """Choose the usable providers of a list, by onnxruntime's rules, and append the CPU."""
    entries: list[object] = [providers] if isinstance(providers, str) else list(providers or ())
    if providers and provider_options:
        if len(provider_options) != len(entries) or not all(isinstance(e, str) for e in entries):
            raise ValueError("provider_options needs one dict for each name in providers")
        entries = list(zip(map(str, entries), provider_options, strict=True))
    chosen: ProviderChoice = {}
    for entry in entries:
        match entry:
            case str(name):
                options: Options = {}
            case (str(name), Mapping() as options):
                pass
            case _:
                raise ValueError(f"a provider is a name or a (name, dict) pair, not {entry!r}")
        given = {str(key): str(value) for key, value in options.items()}
        if (kind := PROVIDERS.get(name)) is None:
            _warn(f"provider {name!r} is not available, only {get_available_providers()}")
        elif name in chosen:
            _warn(f"provider {name!r} is listed twice; the first counts")
        elif obstacle := kind.obstacle({**kind.default_options, **given}):
            _warn(f"provider {name!r} is not available: {obstacle}")
        else:
            chosen[name] = {**kind.default_options, **given}
    chosen.setdefault(CpuProvider.name, {})
    return chosen


def host_providers(choice: ProviderChoice) -> ProviderChoice:
    """The providers of a choice that compute in the host's memory."""
    return {name: options for name, options in choice.items() if not PROVIDERS[name].device_kind}


def warn_of_fallback(error: Exception) -> None:
    message = f"falling back to {[*CPU_ONLY]}, since the providers asked for failed: {error}"
    _warn(message, RuntimeWarning)


def _warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the line which called Tenure."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("tenure."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


CPU_ONLY = choose_providers(None, None)
