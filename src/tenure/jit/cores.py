"""How many threads this process should use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ROOT = Path("/")


def usable_cores() -> int:
    """The least of the CPU affinity, the cgroup quotas and `OMP_NUM_THREADS`."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    limits += _quotas(_ROOT)
    with suppress(ValueError):  # OpenMP allows a list, of which the first entry is the outer level
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0]))
    return min((limit for limit in limits if limit and limit > 0), default=1)


def _quotas(root: Path) -> Iterator[int]:
    """The quota of the process's group and of each group above it, rounded up to whole cores."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, files = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = " ".join((mount / folder / f).read_text() for f in files).split()
                yield math.ceil(int(quota) / int(period))
