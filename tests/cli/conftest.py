from typing import NamedTuple

import onnx
import pytest

from tenure.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def error(self):
        """The message of a command that failed cleanly."""
        assert (self.status, self.out) == (1, "")
        last = self.err.splitlines()[-1]
        assert last.startswith("error: ")
        return last


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(arguments)
        return Outcome(stop.value.code, *capsys.readouterr())

    return invoke


@pytest.fixture
def save(tmp_path):
    """Saves a graph in ONNX's text format, and returns the model's path."""

    def save(graph):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
        path = tmp_path / "model.onnx"
        onnx.save(model, path)
        return str(path)

    return save


@pytest.fixture
def adder(save):
    return save("""
        (float[n, 2] a, float[n, 2] b) => (float[n, 2] y) {
            sum = Add(a, b)
            y = Neg(sum)
        }
    """)
