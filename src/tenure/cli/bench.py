"""`tenure bench`: how long a run takes, alone or beside other engines."""

import json
import math
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any

import typer

import tenure
from tenure.cli import contest, options, terminal
from tenure.cli.arrays import Feeds
from tenure.cli.engines import Tenure
from tenure.cli.feeds import Signature, gather
from tenure.cli.models import locate, threads_of_each

# The key in the JSON, and the heading and format in the table.
_COLUMNS = {
    "engine": ("engine", ""),
    "version": ("version", ""),
    "load_s": ("load s", ".2f"),
    "median_ms": ("median ms", ".3f"),
    "p95_ms": ("p95 ms", ".3f"),
    "max_ms": ("max ms", ".3f"),
    "ratio": ("tenure/this", ".2f"),
    "difference": ("difference", ".1e"),
}
_STEP_COLUMNS = {
    "ms": ("ms", ".3f"),
    "share_of_run": ("of run", ".1%"),
    "gflops": ("GFLOP/s", ".0f"),
    "share_of_peak": ("of peak", ".0%"),
    "action": ("step", ""),
    "nodes": ("nodes", ""),
}


class Peer(StrEnum):
    ONNXRUNTIME = "onnxruntime"
    OPENVINO = "openvino"


def bench(
    model: options.Model,
    inputs: options.Inputs = None,
    csv: options.Csv = None,
    dims: options.Dims = None,
    seed: options.Seed = 0,
    against: Annotated[
        list[Peer] | None,
        typer.Option(metavar="ENGINE", help=f"Also time {' or '.join(Peer)}. Repeatable."),
    ] = None,
    runs: Annotated[
        int, typer.Option(min=1, max=10**6, metavar="N", help="Timed runs of each engine.")
    ] = 50,
    providers: options.Providers = None,
    threads: options.Threads = None,
    workers: options.Workers = None,
    split: options.Split = None,
    profile: Annotated[
        bool, typer.Option("--profile", help="Also show each step's time and GFLOP/s.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Time a model, alone or against other engines."""
    # Other engines get the threads that Tenure will really use, on all workers together.
    each = min(threads_of_each(threads, workers), tenure.usable_cores())
    path, threads = locate(model), each * (workers or 1)
    ours = {"workers": workers, "split": split, "providers": providers}
    engines = ["tenure", *dict.fromkeys(peer.value for peer in against or ())]
    with (
        terminal.progress("starting") as show,
        contest.start(engines, path, threads, show, **ours) as processes,
    ):
        feeds, remarks = gather(processes[0].call(_signature), inputs, csv, dims, seed)
        results = contest.race(processes, feeds, [feeds] * runs, show)
        steps = processes[0].call(_steps, feeds, runs) if profile else []
    terminal.remark(*remarks)
    rows = [_row(result, ours=results[0]) for result in results]
    if as_json:
        shapes = {name: getattr(feed, "shape", None) for name, feed in feeds.items()}
        report = {"model": model, "inputs": shapes, "threads": threads, "runs": runs}
        report |= {"steps": steps} if profile else {}
        terminal.say(json.dumps({**report, "engines": [*map(_without_infinity, rows)]}))
    else:
        terminal.say(f"runs: {runs}, threads: {threads}", *_table(rows, _COLUMNS))
        if steps:
            terminal.say("", *terminal.shortened(_table(steps, _STEP_COLUMNS)))


def _signature(engine: Tenure) -> Signature:
    return Signature.of(engine.session)


def _steps(engine: Tenure, feeds: Feeds, runs: int) -> list[dict[str, Any]]:
    times = tenure.time_steps(engine.session, feeds, runs=runs)
    whole = sum(time.seconds for time in times if time.step.kind != "nested")
    rows = []
    for time in times:
        row = {"ms": time.seconds * 1e3, "share_of_run": time.seconds / whole}
        if time.share_of_peak:
            row |= {"gflops": time.flops / time.seconds / 1e9, "share_of_peak": time.share_of_peak}
        rows.append({**row, "action": time.step.action, "nodes": ", ".join(time.step.nodes)})
    return rows


def _row(result: contest.Result, ours: contest.Result) -> dict[str, Any]:
    row = {
        "engine": result.engine,
        "version": result.version,
        "load_s": result.load_seconds,
        "median_ms": result.milliseconds(),
        "p95_ms": result.milliseconds(95),
        "max_ms": result.milliseconds(100),
    }
    if result is not ours:
        row["ratio"] = ours.milliseconds() / result.milliseconds()
        row["difference"] = tenure.difference(ours.outputs, result.outputs)
    return row


def _without_infinity(row: dict[str, Any]) -> dict[str, Any]:
    return {key: None if value == math.inf else value for key, value in row.items()}


def _table(rows: Sequence[dict[str, Any]], columns: dict[str, tuple[str, str]]) -> list[str]:
    shown = {key: column for key, column in columns.items() if any(key in row for row in rows)}
    headings = [heading for heading, _ in shown.values()]
    cells = [
        [format(row[key], style) if key in row else "" for key, (_, style) in shown.items()]
        for row in rows
    ]
    return terminal.columns([headings, *cells])
