from pathlib import Path

import pytest


@pytest.mark.parametrize("command", ["run", "inspect", "bench"])
def test_a_missing_model_is_explained(cli, command):
    assert "'absent.onnx' cannot be read" in cli(command, "absent.onnx").error


@pytest.mark.parametrize(("content", "message"), [("", "is empty"), ("text", "not an ONNX model")])
def test_a_file_that_is_no_model_is_explained(cli, content, message):
    Path("model.onnx").write_text(content)
    assert message in cli("run", "model.onnx").error
