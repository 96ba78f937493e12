"""`replace_onnxruntime` changes the whole process, so each test has one of its own."""

import subprocess
import sys

import pytest

import tenure
from tests.support import run_script


@pytest.fixture
def installed(tmp_path):
    """A PYTHONPATH with a rival onnxruntime, and a user's sitecustomize."""
    (tmp_path / "onnxruntime").mkdir()
    for name in ("__init__", "quantization", "training"):
        (tmp_path / f"onnxruntime/{name}.py").write_text("InferenceSession = int")
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.customised = True")
    return f"{tmp_path}:{tenure.__path__[0]}/.."


def test_it_wins_in_every_submodule(installed):
    output = run_script(
        """
        import importlib, importlib.metadata, importlib.util, os, sys
        import tenure

        for _ in range(2):
            tenure.replace_onnxruntime()
        assert os.environ["PYTHONPATH"].count("compat") == 1
        sys.path.reverse()
        assert "tenure" in importlib.util.find_spec("onnxruntime").origin
        assert importlib.util.find_spec("onnxruntime.training") is None

        import onnxruntime.backend
        from onnxruntime.capi import _pybind_state, build_and_package_info
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

        assert onnxruntime.InferenceSession is InferenceSession is tenure.InferenceSession
        assert InvalidArgument is _pybind_state.InvalidArgument is tenure.errors.InvalidArgument
        assert onnxruntime.backend is tenure.backend
        for tool in ("quantization", "transformers.optimizer", "tools"):
            try:
                importlib.import_module(f"onnxruntime.{tool}")
            except ImportError as error:
                print("offline tools" in str(error))
        print({onnxruntime.__version__, importlib.metadata.version("onnxruntime")})
        """,
        PYTHONPATH=installed,
    )
    assert output.split() == ["True", "True", "True", "{'1.32.0'}"]


def test_it_wins_in_children_and_leaves_sitecustomize_alone(installed, tmp_path):
    script = tmp_path / "main.py"
    script.write_text("""
import multiprocessing, subprocess, sys

def report():
    import onnxruntime
    print(onnxruntime.InferenceSession.__module__, sys.customised, flush=True)

def start(method, target):
    child = multiprocessing.get_context(method).Process(target=target)
    child.start()
    child.join()

if __name__ == "__main__":
    start("forkserver", int)  # so that the server is older than the replacement
    import tenure
    tenure.replace_onnxruntime()
    for method in ("fork", "spawn", "forkserver"):
        start(method, report)
    subprocess.run([sys.executable, "-c", "import main; main.report()"], check=True)
""")
    output = subprocess.check_output(
        [sys.executable, script], env={"PYTHONPATH": installed}, text=True, timeout=120
    )
    assert output.splitlines() == ["tenure.api.session True"] * 4


def test_it_warns_if_it_comes_too_late_for_some(installed):
    output = run_script(
        """
        import onnxruntime as early, tenure, warnings

        with warnings.catch_warnings(record=True) as caught:
            tenure.replace_onnxruntime()
        import onnxruntime as late

        print(early.InferenceSession.__name__, late.InferenceSession.__name__, caught[0].message)
        """,
        PYTHONPATH=installed,
    )
    assert output.startswith("int InferenceSession onnxruntime is already imported")
