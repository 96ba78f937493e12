"""Commands on models with sequences, maps and optionals."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest


@pytest.fixture
def model(tmp_path):
    text = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>
    g (map(int64, float) m, seq(int64[n]) s, optional(float[1]) o)
        => (seq(map(string, float)) p, seq(int64[n]) t, optional(float[1]) q) {
        row = ai.onnx.ml.DictVectorizer<int64_vocabulary = [4, 5]>(m)
        p = ai.onnx.ml.ZipMap<classlabels_strings = ["a", "b"]>(row)
        t = Identity(s)
        q = Identity(o)
    }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "model.onnx")
    (tmp_path / "in.json").write_text('{"m": {"5": 0.5}, "s": [[1, 2], [3]]}')
    return "model.onnx"


def test_containers_are_summarised(cli, model):
    assert cli("run", model, "--input", "in.json").out.splitlines() == [
        "p: sequence of 1",
        "  [0]: map of 2",
        "    'a': 0.0",
        "    'b': 0.5",
        "t: sequence of 2",
        "  [0]: int64[2]",
        "    1, 2",
        "  [1]: int64[1]",
        "    3",
        "q: no value",
    ]


def test_containers_are_saved_item_by_item(cli, model):
    cli("run", model, "--input", "in.json", "--output", "out.npz")
    with np.load("out.npz") as saved:
        items = {name: array.tolist() for name, array in saved.items()}
    assert items == {"p/0/a": 0, "p/0/b": 0.5, "t/0": [1, 2], "t/1": [3]}


def test_containers_keep_their_form_in_json(cli, model):
    cli("run", model, "--input", "in.json", "--output", "out.json")
    saved = json.loads(Path("out.json").read_text())
    assert saved == {"p": [{"a": 0, "b": 0.5}], "t": [[1, 2], [3]], "q": None}


def test_the_other_commands_cope(cli, model):
    assert "seq(map(string,tensor(float)))" in cli("inspect", model).out
    assert cli("check", model, "--input", "in.json").status == 0
    report = json.loads(cli("bench", model, "--input", "in.json", "--runs", "1", "--json").out)
    assert report["inputs"] == {"m": None, "s": None}


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"x": 1}', "integer keys, not 'x'"), ("[1]", "takes a JSON object"), ("{}", "--input s=")],
)
def test_a_bad_or_missing_container_is_explained(cli, model, text, message):
    Path("m.json").write_text(text)
    assert message in cli("run", model, "--input", "m=m.json").error
