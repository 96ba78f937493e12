import sys
from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub.errors import EntryNotFoundError


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Stands in for a repository that has the files in the test's folder. Lists what it served."""
    served = []

    def download(repository, file):
        if not (tmp_path / file).exists():
            raise EntryNotFoundError(f"{file} is not in\n\n{repository}")
        served.append((repository, file))
        return str(tmp_path / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return served


@pytest.mark.parametrize("command", ["run", "inspect", "bench"])
def test_a_missing_model_is_explained(cli, command):
    assert "'absent.onnx' cannot be read" in cli(command, "absent.onnx").error


@pytest.mark.parametrize(("content", "message"), [("", "is empty"), ("text", "not an ONNX model")])
def test_a_file_that_is_no_model_is_explained(cli, content, message):
    Path("model.onnx").write_text(content)
    assert message in cli("run", "model.onnx").error


@pytest.mark.parametrize("data", [[], ["model.onnx_data"], ["model.onnx.data"]])
def test_a_hub_model_comes_with_its_external_data(cli, adder, hub, data):
    for file in data:
        Path(file).touch()
    assert cli("run", "hf://owner/repo/model.onnx").status == 0
    assert hub == [("owner/repo", file) for file in ["model.onnx", *data]]


def test_a_failed_download_is_explained(cli, hub):
    assert (
        "downloaded: a/b.onnx is not in owner/repo" in cli("run", "hf://owner/repo/a/b.onnx").error
    )


@pytest.mark.parametrize("address", ["hf://owner/repo", "https://localhost/model.onnx"])
def test_any_other_address_is_told_the_form(cli, hub, address):
    assert "hf://OWNER/REPO/FILE" in cli("run", address).error


def test_the_hub_extra_is_named_when_it_is_missing(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install 'tenure[hub]'" in cli("run", "hf://owner/repo/model.onnx").error
