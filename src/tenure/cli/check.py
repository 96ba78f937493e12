"""`tenure check`: the optimised plan beside the reference operators."""

from typing import Annotated

import typer

import tenure
from tenure.cli import options, terminal
from tenure.cli.feeds import Signature, gather
from tenure.cli.models import locate, open_session


def check(
    model: options.Model,
    inputs: options.Inputs = None,
    csv: options.Csv = None,
    dims: options.Dims = None,
    seed: options.Seed = 0,
    tolerance: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="X",
            help="The largest difference in a value, over its largest magnitude. "
            "By default, half the digits of the model's narrowest type.",
        ),
    ] = None,
    providers: options.Providers = None,
    threads: options.Threads = None,
) -> None:
    """Find the first node that is wrong, or yields NaN or infinity."""
    path = locate(model)
    with terminal.progress("loading"):
        session = open_session(path, threads, providers=providers)
    with session:
        feeds, remarks = gather(Signature.of(session), inputs, csv, dims, seed)
        terminal.remark(*remarks)
        with terminal.progress("checking"):
            report = tenure.check(session, feeds, tolerance=tolerance)
    terminal.say(*map(str, report.findings), report.verdict)
    raise typer.Exit(0 if report.passed else 1)
