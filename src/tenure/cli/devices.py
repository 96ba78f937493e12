"""`tenure devices`: where models can run."""

from typing import Annotated

import typer

import tenure
from tenure.cli import terminal


def devices(
    cpu_devices: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many CPU devices the context has.")
    ] = 1,
) -> None:
    """List the devices of a context, its threads and its providers."""
    with tenure.Context(cpu_devices) as context:
        rows = [
            [
                d.name,
                d.type,
                f"{d.memory_limit:,}" if d.memory_limit else "none",
                f"{d.incarnation:016x}",
            ]
            for d in context.devices
        ]
    terminal.say(
        *terminal.columns([["name", "type", "memory limit", "incarnation"], *rows]),
        f"threads: {tenure.usable_cores()}",
        f"providers: {', '.join(tenure.get_available_providers())}",
    )
