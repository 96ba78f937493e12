"""The report of `tenure bench --profile`: each step's time, and totals by kernel and by shapes."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import tenure
from tenure import StepTime
from tenure.cli import terminal
from tenure.cli.arrays import Feeds
from tenure.cli.engines import Tenure

Row: TypeAlias = dict[str, Any]

# The key in the JSON, and the heading and format in the table.
_TIME_COLUMNS = {
    "ms": ("ms", ".3f"),
    "share_of_run": ("of run", ".1%"),
    "gflops": ("GFLOP/s", ".0f"),
    "share_of_peak": ("of peak", ".0%"),
}
_SHAPES_COLUMN = {"shapes": ("shapes", "")}
_STEP_COLUMNS = {**_TIME_COLUMNS, "action": ("step", ""), **_SHAPES_COLUMN, "nodes": ("nodes", "")}
_KERNEL_COLUMNS = {
    **_TIME_COLUMNS,
    "count": ("steps", ""),
    "action": ("kernel", ""),
    **_SHAPES_COLUMN,
}


def measure(engine: Tenure, feeds: Feeds, runs: int) -> dict[str, list[Row]]:
    """Time the steps, and report `steps` in their order and `kernels` with the slowest first."""
    times = tenure.time_steps(engine.session, feeds, runs=runs)
    own = [time for time in times if time.step.kind != "nested"]  # nested ones count twice
    whole = sum(time.seconds for time in own) or 1.0

    def step(time: StepTime) -> Row:
        names = {"action": time.step.action, "nodes": ", ".join(time.step.nodes)}
        return {**_total([time], whole), **names, "shapes": time.shapes}

    def kernel(group: Sequence[StepTime]) -> Row:
        by_shapes = [
            {**_total(alike, whole), "count": len(alike), "shapes": alike[0].shapes}
            for alike in _groups(group, lambda time: time.shapes)
        ]
        heading = {"count": len(group), "action": group[0].step.action}
        return {**_total(group, whole), **heading, "by_shapes": by_shapes}

    kernels = _groups(own, lambda time: time.step.action)
    return {"steps": [*map(step, times)], "kernels": [*map(kernel, kernels)]}


def tables(report: dict[str, list[Row]]) -> list[str]:
    """Format a report from `measure` as lines, with a blank one before each table."""
    totals = [row for kernel in report["kernels"] for row in (kernel, *kernel["by_shapes"])]
    lines = []
    for rows, columns in (report["steps"], _STEP_COLUMNS), (totals, _KERNEL_COLUMNS):
        lines += ["", *terminal.table([*map(_with_shapes_formatted, rows)], columns)]
    return terminal.shortened(lines)


def _groups(times: Sequence[StepTime], key: Callable[[StepTime], Hashable]) -> list[list[StepTime]]:
    """Group the steps by a key, with the slowest group first."""
    groups = defaultdict(list)
    for time in times:
        groups[key(time)].append(time)
    return sorted(groups.values(), key=lambda group: -sum(time.seconds for time in group))


def _total(times: Sequence[StepTime], whole: float) -> Row:
    seconds = sum(time.seconds for time in times)
    row = {"ms": seconds * 1e3, "share_of_run": seconds / whole}
    if seconds_at_peak := sum(time.share_of_peak * time.seconds for time in times):
        row["gflops"] = sum(time.flops for time in times) / seconds / 1e9
        row["share_of_peak"] = seconds_at_peak / seconds
    return row


def _with_shapes_formatted(row: Row) -> Row:
    shapes = (",".join("?" if n is None else str(n) for n in s) for s in row.get("shapes", ()))
    return {**row, "shapes": " ".join(f"[{shape}]" for shape in shapes)}
