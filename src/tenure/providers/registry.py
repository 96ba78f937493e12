"""The providers that a session can ask for by name."""

from tenure.core.errors import InvalidArgument
from tenure.providers.contract import Provider
from tenure.providers.cpu import CpuProvider
from tenure.providers.reference import ReferenceProvider

BUILT_IN = CpuProvider, ReferenceProvider
PROVIDERS: dict[str, type[Provider]] = {provider.name: provider for provider in BUILT_IN}


def register_provider(provider: type[Provider]) -> None:
    """Make a subclass of `Provider` available under its `name`. Provisional."""
    if PROVIDERS.setdefault(provider.name, provider) is not provider:
        raise InvalidArgument(f"another provider is already called {provider.name!r}")


def get_available_providers() -> list[str]:
    """Registered providers first, since a provider listed after the built-in ones gets nothing."""
    built_in = [provider.name for provider in BUILT_IN]
    return [name for name in PROVIDERS if name not in built_in] + built_in
