import pytest

from tenure.core.cache import files, names


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """The folder of an empty cache, which is on."""
    assert names.release(), "Tenure's source has changed since it was imported"
    monkeypatch.setenv("TENURE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=["small", "large"])
def either_size(request, monkeypatch):
    """Once with all but the smallest files mapped."""
    if request.param == "large":
        monkeypatch.setattr(files, "LARGE", 100)
