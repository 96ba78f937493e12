"""How many cores and how much memory this process may use, also inside a container."""

import ctypes
import math
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_ROOT = Path("/")
_OPENMP_BINDING = "OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"


def available_cores() -> int:
    """The most threads that can run at once: the least of the CPU affinity and cgroup quotas."""
    quotas = _cgroup_limits("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    limits = (math.ceil(quota / period) for quota, period in quotas)
    return min([len(_openmp_cpus() or _affinity()), *limits])


def usable_cores() -> int:
    """A session's default number of threads: the available cores, or `OMP_NUM_THREADS` if less."""
    cores = available_cores()
    with suppress(ValueError):  # OpenMP allows a list, of which the first entry is the outer level
        if (asked := int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0])) > 0:
            return min(asked, cores)
    return cores


def usable_memory() -> int:
    """The bytes that this process can have: the least of the host's memory and cgroup limits."""
    limits = _cgroup_limits("memory", ["memory.max"], ["memory.limit_in_bytes"])
    return min([os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE, *(limit for (limit,) in limits)])


def resident_memory() -> int:
    """The bytes that this process holds and the system cannot drop, or 0 if it does not say."""
    with suppress(OSError):
        status = (_ROOT / "proc/self/status").read_bytes()
        return 1024 * sum(map(int, re.findall(rb"Rss(?:Anon|Shmem):\s*(\d+)", status)))
    return 0


@contextmanager
def without_openmp_binding() -> Iterator[None]:
    """Let threads that start in the block use all the process's CPUs, not only their parent's."""
    before, cpus = _affinity(), _openmp_cpus()
    try:
        if cpus:
            os.sched_setaffinity(0, cpus)
        yield
    finally:
        if cpus:
            os.sched_setaffinity(0, before)


def _affinity() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _openmp_cpus() -> set[int]:
    """The CPUs of all OpenMP's places if it has bound this thread to one of them, or else none.

    With `OMP_PROC_BIND` set, importing PyTorch binds the main thread to a single CPU.
    """
    process = ctypes.CDLL(None)
    if os.environ.keys().isdisjoint(_OPENMP_BINDING) or not hasattr(process, "omp_get_num_places"):
        return set()
    places = []
    for place in range(process.omp_get_num_places()):
        cpus = (ctypes.c_int * process.omp_get_place_num_procs(place))()
        process.omp_get_place_proc_ids(place, cpus)
        places.append(set(cpus))
    return set().union(*places) if _affinity() in places else set()


def _cgroup_limits(
    controller: str, v2_files: list[str], v1_files: list[str]
) -> Iterator[list[int]]:
    """The numbers in these files, for the process's group and each above it that sets a limit."""
    try:
        memberships = (_ROOT / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, files = _ROOT / "sys/fs/cgroup", v2_files
        elif controller in controllers.split(","):
            mount, files = _ROOT / "sys/fs/cgroup" / controller, v1_files
        else:
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such file, or "max"
                words = " ".join((mount / folder / file).read_text() for file in files).split()
                if min(numbers := [*map(int, words)]) > 0:  # version 1 writes -1 for no limit
                    yield numbers
