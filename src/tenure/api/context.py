"""A context leases the thread pool and owns providers. Sessions lease their context."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tenure.core.ownership import Owner
from tenure.jit.pool import POOL
from tenure.providers.contract import Provider
from tenure.providers.cpu import CpuProvider
from tenure.providers.reference import ReferenceProvider
from tenure.providers.registry import PROVIDERS, get_available_providers

Options: TypeAlias = Mapping[Any, Any]
ProviderList: TypeAlias = Sequence[str | tuple[str, Options]]


class Context:
    def __init__(self, owner: Owner, wanted: Mapping[str, Mapping[str, str]]) -> None:
        """If this raises, `owner` still releases what was made so far."""
        owner.own(POOL.join(owner), POOL.leave)
        self.providers: dict[str, Provider] = {}
        for name, options in {**wanted, ReferenceProvider.name: {}}.items():
            self.providers[name] = owner.own(PROVIDERS[name](options), PROVIDERS[name].close)


def choose_providers(
    providers: ProviderList | None, provider_options: Sequence[Options] | None
) -> dict[str, dict[str, str]]:
    """The options of each provider, in priority order, by onnxruntime's rules."""
    entries: list[object] = [providers] if isinstance(providers, str) else list(providers or ())
    if providers and provider_options:
        if len(provider_options) != len(entries) or not all(isinstance(e, str) for e in entries):
            raise ValueError("provider_options needs one dict for each name in providers")
        entries = list(zip(map(str, entries), provider_options, strict=True))
    chosen: dict[str, dict[str, str]] = {}
    for entry in entries:
        match entry:
            case str(name):
                options: Options = {}
            case (str(name), Mapping() as options):
                pass
            case _:
                raise ValueError(f"a provider is a name or a (name, dict) pair, not {entry!r}")
        if name not in PROVIDERS:
            message = f"provider {name!r} is not available, only {get_available_providers()}"
            warnings.warn(message, stacklevel=3)
        elif name in chosen:
            warnings.warn(f"provider {name!r} is listed twice; the first counts", stacklevel=3)
        else:
            chosen[name] = {str(key): str(value) for key, value in options.items()}
    chosen.setdefault(CpuProvider.name, {})
    return chosen
