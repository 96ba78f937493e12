def test_it_shows_and_clears_the_cache(cli, adder, monkeypatch, tmp_path):
    assert "off" in cli("cache").out
    monkeypatch.setenv("TENURE_CACHE_DIR", str(tmp_path / "cache"))
    assert cli("inspect", adder).status == 0
    shown = cli("cache").out
    assert f"folder: {tmp_path / 'cache'}\n" in shown
    assert "of at most 10.0 GB" in shown
    assert adder in shown
    assert cli("cache", "clear").out.startswith("removed ")
    assert adder not in cli("cache").out
