"""Pages that promise a whole list have it."""

import inspect
import re
import tomllib

import pytest

import tenure
from tenure.core import limits
from tests.docs.pages import PAGES, ROOT, code_spans


def named_in(page):
    return {*code_spans(ROOT / "docs" / page)}


def public(subject):
    names = (name for name in dir(subject) if not name.startswith("_"))
    return {name for name in names if not inspect.ismodule(getattr(subject, name))}


def test_every_error_is_explained():
    assert not {*tenure.errors.__all__} - {"Error"} - named_in("errors.md")


def test_every_public_function_is_shown():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    functions = [name for name in tenure.__all__ if inspect.isroutine(getattr(tenure, name))]
    assert not [name for name in functions if not re.search(rf"[`.]{name}\b", text)]


def test_the_layers_are_listed_in_the_order_that_is_enforced():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    contracts = settings["tool"]["importlinter"]["contracts"]
    enforced = next(c["layers"] for c in contracts if c["name"] == "Imports point down")
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    table = page.partition("## Layers")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    assert re.findall(r"\w+", " ".join(first_cells)) == re.findall(r"\w+", " ".join(enforced))


def test_the_stated_limits_are_those_of_the_code():
    page = (ROOT / "docs/limits.md").read_text("utf-8")
    for row, limit in {
        "Nodes": limits.MAX_NODES,
        "Inputs of one node": limits.MAX_OPERANDS,
        "Bodies": limits.MAX_BODY_DEPTH,
        "Functions": limits.MAX_CALL_DEPTH,
        "Sequences": limits.MAX_TYPE_DEPTH,
        "Axes": limits.MAX_AXES,
        "Variants": limits.MAX_PLANS,
        "Plans": limits.MAX_PLANS,
    }.items():
        assert re.search(rf"^\| {row}[^|]*\| {limit:,} ", page, re.MULTILINE), row


@pytest.mark.full
def test_every_name_that_onnxruntime_alone_has_is_listed(onnxruntime):
    absent = public(onnxruntime) - public(tenure)
    for kind in ("InferenceSession", "SessionOptions", "RunOptions", "OrtValue", "IOBinding"):
        members = public(getattr(onnxruntime, kind)) - public(getattr(tenure, kind))
        absent |= {f"{kind}.{member}" for member in members}
    assert not absent - named_in("onnxruntime.md")
