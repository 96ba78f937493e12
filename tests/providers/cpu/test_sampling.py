"""The kernel for GridSample."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import SEEDS, check, model, normal
from tests.units import UNITS_BY_COST


@pytest.mark.parametrize("unit", UNITS_BY_COST)
@settings(max_examples=settings().max_examples // 3)
@given(
    mode=st.sampled_from(["linear", "nearest"]),
    padding=st.sampled_from(["zeros", "border", "reflection"]),
    aligned=st.integers(0, 1),
    lengths=st.lists(st.integers(1, 6), min_size=1, max_size=3),
    channels=st.integers(1, 35),
    seed=SEEDS,
)
def test_points_inside_outside_and_nowhere(unit, mode, padding, aligned, lengths, channels, seed):
    rng, rank = np.random.default_rng(seed), len(lengths)
    proto = model(
        f"""(float[N, C, {", ".join("?" * rank)}] x, float[N, {"?, " * rank}{rank}] grid) => (y) {{
            y = GridSample<mode = "{mode}", padding_mode = "{padding}", align_corners = {aligned}>(
                x, grid
            )
        }}"""
    )
    grid = normal(rng, 2, *(9, 3, 2)[:rank], rank)
    grid.flat[:8] = [np.nan, 0, np.inf, -1, -np.inf, 1, 1e30, 0.5]
    feeds = {"x": normal(rng, 2, channels, *lengths), "grid": grid}
    steps = check(proto, feeds, unit=unit, tolerance=1e-6, native=False)
    assert ("grid_sample" in steps) == (padding != "reflection")
