"""`tenure cache`: what is kept on disk between runs."""

import typer
from rich.filesize import decimal

import tenure
from tenure.cli import terminal

cache = typer.Typer(add_completion=False, rich_markup_mode=None)


@cache.callback(invoke_without_command=True)
def show(context: typer.Context) -> None:
    """Show the cache of plans, code and packed weights, or clear it."""
    if context.invoked_subcommand:
        return
    if (info := tenure.cache_info()) is None:
        terminal.say("The cache is off, since TENURE_CACHE_DIR is empty.")
        return
    rows = [
        [f"{model.last_used:%Y-%m-%d %H:%M}", decimal(model.nbytes), str(model.plans), model.name]
        for model in info.models
    ]
    terminal.say(
        f"folder: {info.folder}{'' if info.in_use else ' (not in use)'}",
        f"size: {decimal(info.nbytes)} of at most {decimal(info.limit)}",
        *(terminal.columns([["last used", "size", "plans", "model"], *rows]) if rows else ()),
    )


@cache.command()
def clear() -> None:
    """Remove all that is cached. Running models are not disturbed."""
    terminal.say(f"removed {decimal(tenure.clear_cache())}")
