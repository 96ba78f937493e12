"""The semantic search example ranks sentences by meaning."""

import runpy


def test_the_top_hit_shares_a_meaning_but_no_keyword(capsys, pytestconfig):
    example = runpy.run_path(str(pytestconfig.rootpath / "examples/semantic_search.py"))
    example["main"](example["QUESTION"])
    question, first, *_ = capsys.readouterr().out.splitlines()
    assert "laptop" in question
    assert "If the computer seems dead" in first
