"""Parses `--provider NAME,KEY=VALUE` into the form that sessions take."""

import warnings
from collections.abc import Sequence

import tenure
from tenure.cli.failure import CommandError


def choose(arguments: Sequence[str] | None) -> list[tuple[str, dict[str, str]]]:
    """Parse the providers. One that is unavailable is an error, where a session would only warn."""
    known = {_short(name): name for name in tenure.get_all_providers()}
    chosen: dict[str, dict[str, str]] = {}
    for argument in arguments or ():
        given, *settings = argument.split(",")
        if (name := known.get(_short(given))) is None:
            raise CommandError(f"there is no provider {given!r}, only {', '.join(known)}")
        if name in chosen:
            raise CommandError(f"the provider {given!r} is given twice")
        if not all("=" in setting for setting in settings):
            raise CommandError(f"--provider takes NAME or NAME,KEY=VALUE, not {argument!r}")
        chosen[name] = dict(setting.split("=", 1) for setting in settings)
        _check_available(name, chosen[name])
    return [*chosen.items()]


def _check_available(name: str, options: dict[str, str]) -> None:
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            tenure.Context(providers=[(name, options)]).close()
    except (UserWarning, ValueError) as cause:
        raise CommandError(str(cause)) from None


def _short(name: str) -> str:
    return name.lower().removesuffix("executionprovider")
