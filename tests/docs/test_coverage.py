"""Pages that promise a whole list have it."""

import inspect
import re

import pytest

import tenure
from tenure.core import limits
from tests.docs.pages import ROOT, code_spans


def named_in(page):
    return {*code_spans(ROOT / "docs" / page)}


def public(subject):
    names = (name for name in dir(subject) if not name.startswith("_"))
    return {name for name in names if not inspect.ismodule(getattr(subject, name))}


def test_every_error_is_explained():
    assert not {*tenure.errors.__all__} - {"Error"} - named_in("errors.md")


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
