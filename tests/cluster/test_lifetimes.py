"""Clusters that begin and end."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import tenure
from benchmarks import cluster as benchmark
from benchmarks import probes
from tenure import errors
from tests.support import model, run_script, wait_until

NEGATE = model("(float[N] x) => (float[N] y) { a = Softmax(x)  y = Neg(a) }")
DRIVER = """
import sys, tenure
cluster = tenure.Cluster(workers=2)
cluster.group().all_reduce([[1.0] * 100_000] * 2)
print("up", flush=True)
sys.stdin.read()
"""


def test_importing_tenure_imports_neither_ray_nor_zeromq():
    run_script("import sys, tenure; assert not {'ray', 'zmq'} & sys.modules.keys()")


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ImportError, match=r"pip install 'tenure\[cluster\]'"):
        tenure.Cluster()


@pytest.mark.parametrize(
    "wrong",
    [{"workers": 0}, {"threads_per_worker": 1.5}, {"memory_limit": -1}, {"address": ""}],
    ids=str,
)
def test_bad_arguments_are_named(wrong, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # so that none can start
    with pytest.raises(errors.InvalidArgument, match=next(iter(wrong))):
        tenure.Cluster(**wrong)


def traces():
    sockets = Path("/proc/thread-self/net/unix").read_text()
    files = [*Path("/dev/shm").iterdir()]
    return sockets.count("tenure-"), files, psutil.Process().net_connections()


@pytest.mark.full
def test_closing_leaves_nothing(no_network):
    before, threads, environment = traces(), threading.active_count(), dict(os.environ)
    with tenure.Cluster(workers=2) as cluster:
        session = tenure.InferenceSession(NEGATE, context=cluster, split="pipeline")
        (kept,) = session.run(None, {"x": np.ones(100_000, np.float32)})
        tensor, folder = cluster.tensor(kept), cluster._fleet._keeper.folder
        processes = psutil.Process().children(recursive=True)
        psutil.Process(cluster.workers[0].pid).suspend()
    ours = [p for p in processes if p.is_running() and "multiprocessing" not in str(p.cmdline())]
    assert (ours, traces(), dict(os.environ)) == ([], before, environment)
    assert not folder.exists()
    assert "tenure-link" not in Path("/proc/self/maps").read_text()
    assert wait_until(lambda: threading.active_count() <= threads)
    assert kept.sum() == pytest.approx(-1, 1e-3)
    for use in (tensor.numpy, lambda: session.run(None, {"x": kept}), cluster.group):
        with pytest.raises(errors.Closed):
            use()


@pytest.mark.full
def test_a_killed_driver_leaves_nothing(no_network):
    before, pipe = traces(), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", DRIVER], stdin=pipe, stdout=pipe) as driver:
        assert driver.stdout.readline() == b"up\n"
        processes = psutil.Process(driver.pid).children(recursive=True)
        folder = Path(psutil.Process(driver.pid).children()[0].environ()["HOME"])
        driver.kill()
    assert wait_until(lambda: not folder.exists(), 30)
    _, alive = psutil.wait_procs(processes, 5)
    assert [p for p in alive if p.status() != psutil.STATUS_ZOMBIE] == []
    assert traces() == before


@pytest.mark.full
def test_a_model_of_2_gb_is_streamed_to_workers_that_could_not_hold_it(no_network, tmp_path):
    path, nbytes = benchmark.layered_model(tmp_path, layers=128)
    try:
        seen = probes.in_fresh_process(benchmark.footprints, path, nbytes, "pipeline")
    finally:
        (tmp_path / "weights").unlink()
    assert seen.difference == 0
    assert seen.worker <= 0.6 * nbytes
    assert seen.driver < nbytes / 4


@pytest.mark.full
@pytest.mark.parametrize(
    ("command", "sign"),
    [("inspect", "Plan on /job:worker/replica:0/task:1"), ("run", "-1.0"), ("bench", "tenure")],
)
def test_commands_take_workers(no_network, tmp_path, command, sign):
    onnx.save(NEGATE, path := tmp_path / "model.onnx")
    arguments = [command, path, "--workers", "2", "--split", "data"]
    assert sign in subprocess.check_output([sys.executable, "-m", "tenure", *arguments], text=True)
