"""What a context owns: its devices, its providers, and a lease on the thread pool."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tenure.api.version import Site
from tenure.core.errors import InvalidArgument
from tenure.core.locks import ProcessLock
from tenure.core.ownership import Owner
from tenure.core.pages import may_become_executable
from tenure.jit.pool import POOL
from tenure.providers.contract import Provider
from tenure.providers.cpu import CpuProvider
from tenure.providers.reference import ReferenceProvider
from tenure.providers.registry import PROVIDERS, get_available_providers
from tenure.runtime.devices import DeviceList, local_devices
from tenure.runtime.team import Team

Options: TypeAlias = Mapping[Any, Any]
ProviderList: TypeAlias = Sequence[str | tuple[str, Options]]
ProviderChoice: TypeAlias = dict[str, dict[str, str]]  # options by name, in priority order

MOST_DEVICES = 256
_NO_GENERATED_CODE = (
    "this process may not make memory executable, as under systemd's MemoryDenyWriteExecute, so "
    f"Tenure computes on {ReferenceProvider.name}, which is much slower than generated code"
)


class Resources:
    """Sessions and eager operators depend on `owner`. None of this refers back to a `Context`."""

    def __init__(self, name: str, cpu_devices: int) -> None:
        if not isinstance(cpu_devices, int) or not 1 <= cpu_devices <= MOST_DEVICES:
            raise InvalidArgument(f"cpu_devices is {cpu_devices!r}, not from 1 to {MOST_DEVICES}")
        self.devices = local_devices(cpu_devices)
        self._providers: dict[object, Provider] = {}
        self._lock = ProcessLock()
        self.site: Site | None = None
        self.owner = Owner(name)
        try:
            self.owner.own(POOL.join(self.owner), POOL.leave)
            # As a dependent, this is released as soon as closing begins, which wakes waiting runs.
            self.team = Owner(name, self.owner).own(Team(self.devices), Team.disband)
        except BaseException:
            self.owner.close(wait=False)
            raise

    def move_to(self, site: Site, devices: DeviceList) -> None:
        """Take the devices of other processes in place of this one's, before any is used."""
        self.site, self.devices, self.owner.name = site, devices, "the cluster"
        self.team = Owner(self.owner.name, self.owner).own(Team(devices), Team.disband)

    def providers(self, choice: ProviderChoice) -> dict[str, Provider]:
        """With the reference provider last, to take what is left. Each is made on first use."""
        found = {}
        if CpuProvider.name in choice and not may_become_executable():
            choice = {name: choice[name] for name in choice if name != CpuProvider.name}
            warnings.warn(_NO_GENERATED_CODE, RuntimeWarning, stacklevel=2)
        with self.owner.lease(), self._lock.held():
            for name, options in {**choice, ReferenceProvider.name: {}}.items():
                key, kind = (name, *sorted(options.items())), PROVIDERS[name]
                if key not in self._providers:
                    self._providers[key] = self.owner.own(kind(options), kind.close)
                found[name] = self._providers[key]
        return found


def choose_providers(
    providers: ProviderList | None, provider_options: Sequence[Options] | None
) -> ProviderChoice:
    """By onnxruntime's rules."""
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
            message = f"provider {name!r} is not available, only {get_available_providers()}"
            warnings.warn(message, stacklevel=3)
        elif name in chosen:
            warnings.warn(f"provider {name!r} is listed twice; the first counts", stacklevel=3)
        elif obstacle := kind.obstacle({**kind.default_options, **given}):
            warnings.warn(f"provider {name!r} is not available: {obstacle}", stacklevel=3)
        else:
            chosen[name] = {**kind.default_options, **given}
    chosen.setdefault(CpuProvider.name, {})
    return chosen
