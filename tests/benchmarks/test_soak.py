"""A short run of the soak benchmark."""

import pytest

from benchmarks import soak
from benchmarks.probes import in_fresh_process


def briefly():
    return {figure.name: figure.value for figure in soak.soak(8, 4, 1, minilm=False)}


@pytest.mark.full
def test_a_short_soak_gives_right_answers_and_leaks_no_handle():
    figures = in_fresh_process(briefly)
    assert figures["right answers"] > figures[soak.WRONG] == 0
    assert figures["growth of descriptors"] == 0
