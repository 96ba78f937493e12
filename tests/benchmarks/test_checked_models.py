"""The benchmark models give the same bits in checked mode."""

import pytest

import tenure
from benchmarks.workloads import WORKLOADS
from tests.support import checked_session


@pytest.mark.full
@pytest.mark.parametrize("name", WORKLOADS)
def test_the_checked_mode_gives_the_same_bits(name, tmp_path, monkeypatch):
    monkeypatch.setenv("TENURE_CACHE_DIR", str(tmp_path))  # so that the model is planned once
    path, (first, *_, last) = WORKLOADS[name].model(), WORKLOADS[name].feeds()
    with tenure.InferenceSession(path) as plain, checked_session(path) as checked:
        for feeds in (first,) if first is last else (first, last):
            assert tenure.difference(checked.run(None, feeds), plain.run(None, feeds)) == 0
