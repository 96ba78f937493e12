"""Real libraries run unmodified on Tenure, and give what they give on onnxruntime."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytestmark = pytest.mark.full

# As sitecustomize, this notes the engines of every Python process, however deep in the tree.
WITNESS = """
import logging, os, sys

def note(fact):
    with open(os.environ["WITNESS"], "a") as file:
        print(os.getpid(), fact, file=file)

def audit(event, arguments):
    if event == "import" and "onnxruntime" in arguments[0] and str(arguments[1]).endswith(".so"):
        note("onnxruntime")

sys.addaudithook(audit)
logger = logging.getLogger("tenure")
logger.setLevel(logging.INFO)
logger.addFilter(lambda record: record.msg == "reading the model" and note("tenure"))
"""


@pytest.fixture
def both(tmp_path):
    """Runs a program on each engine, proves which one it used, and returns both results."""
    (tmp_path / "sitecustomize.py").write_text(WITNESS)
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])

    def run(program, engine, processes):
        log = tmp_path / f"{engine}.log"
        subprocess.run(
            [sys.executable, "-m", "tests.clients.programs", program, engine, tmp_path],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONPATH": path, "WITNESS": str(log)},
            timeout=600,
            check=True,
        )
        facts = {tuple(line.split()) for line in log.read_text().splitlines()}
        assert {used for _, used in facts} == {engine}
        assert len(facts) >= processes
        with np.load(tmp_path / f"{engine}.npz") as results:
            return dict(results)

    return lambda name, processes=1: [run(name, e, processes) for e in ("tenure", "onnxruntime")]


def assert_agree(ours, theirs, tolerance):
    for name, expected in theirs.items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(
                ours[name], expected, 0, tolerance, strict=True, err_msg=name
            )
        else:
            np.testing.assert_array_equal(ours[name], expected, strict=True, err_msg=name)


def test_fastembed_and_its_two_workers(both):
    assert_agree(*both("fastembed", processes=3), tolerance=1e-5)


def test_piper(both):
    assert_agree(*both("piper"), tolerance=2.5e-3)  # as onnxruntime's own levels differ


def test_kokoro_in_length_and_loudness(both):
    ours, theirs = both("kokoro")  # rounding alone changes its waveform wholly
    assert ours["length"] == theirs["length"]
    assert ours["loudness"] == pytest.approx(theirs["loudness"], rel=0.05)


def test_magika(both):
    assert_agree(*both("magika"), tolerance=1e-4)


def test_silero_vad(both):
    ours, theirs = both("silero")
    assert np.ptp(theirs["16 kHz"]) > 0.1
    assert_agree(ours, theirs, tolerance=1e-4)
