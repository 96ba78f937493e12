import os

import pytest

from tenure.jit import cores

V1 = "sys/fs/cgroup/cpu"


@pytest.mark.parametrize(
    ("files", "omp", "expected"),
    [
        ({}, "", 8),
        ({}, "3", 3),
        ({}, "2,1", 2),
        ({}, "64", 8),
        ({}, "0", 8),
        ({}, "many", 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, "", 8),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000\n"}, "", 3),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "10000 100000"}, "4", 1),
        *(
            (
                {
                    "proc/self/cgroup": "4:memory:/x\n2:cpu,cpuacct:/docker/1",
                    f"{V1}/cpu.cfs_quota_us": quota,
                    f"{V1}/cpu.cfs_period_us": "100000\n",
                },
                "",
                cores,
            )
            for quota, cores in [("400000\n", 4), ("-1\n", 8)]
        ),
    ],
)
def test_the_tightest_limit_wins(tmp_path, monkeypatch, files, omp, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(cores, "_ROOT", tmp_path)
    assert cores.usable_cores() == expected
