"""The providers that a session can ask for by name."""

from tenure.core.errors import InvalidArgument
from tenure.providers.contract import Provider
from tenure.providers.cpu import CpuProvider
from tenure.providers.cuda import CudaProvider
from tenure.providers.reference import ReferenceProvider

BUILT_IN = CpuProvider, ReferenceProvider  # every session has these; their plans are cached
PROVIDERS: dict[str, type[Provider]] = {p.name: p for p in (CudaProvider, *BUILT_IN)}


def register_provider(provider: type[Provider]) -> None:
    """Make a subclass of `Provider` available under its `name`. Provisional."""
    if PROVIDERS.setdefault(provider.name, provider) is not provider:
        raise InvalidArgument(f"another provider is already called {provider.name!r}")


def get_available_providers() -> list[str]:
    """The names of the providers that can be used on this machine."""
    providers = (PROVIDERS[name] for name in get_all_providers())
    return [p.name for p in providers if p.obstacle(p.default_options) is None]


def get_all_providers() -> list[str]:
    """The names of all providers. The built-in ones claim everything, so they come last."""
    return sorted(PROVIDERS, key=lambda name: PROVIDERS[name] in BUILT_IN)
