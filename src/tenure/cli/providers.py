"""`--provider NAME,KEY=VALUE`, in the form that sessions take."""

from collections.abc import Sequence

import tenure
from tenure.cli.failure import CommandError


def choose(arguments: Sequence[str] | None) -> list[tuple[str, dict[str, str]]]:
    """A provider that is not there is an error, where a session would only warn."""
    available = {_short(name): name for name in tenure.get_available_providers()}
    chosen: dict[str, dict[str, str]] = {}
    for argument in arguments or ():
        given, *settings = argument.split(",")
        if (name := available.get(_short(given))) is None:
            if _short(given) == "cuda":
                raise CommandError("the provider cuda needs PyTorch: pip install 'tenure[cuda]'")
            raise CommandError(f"there is no provider {given!r}, only {', '.join(available)}")
        if name in chosen:
            raise CommandError(f"the provider {given!r} is given twice")
        if not all("=" in setting for setting in settings):
            raise CommandError(f"--provider takes NAME or NAME,KEY=VALUE, not {argument!r}")
        chosen[name] = dict(setting.split("=", 1) for setting in settings)
    return [*chosen.items()]


def _short(name: str) -> str:
    return name.lower().removesuffix("executionprovider")
