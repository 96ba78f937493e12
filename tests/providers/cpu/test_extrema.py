"""The kernel for ArgMax and ArgMin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import SEEDS, UNITS, check, model, whole

TYPES = {"float": np.float32, "double": np.float64, "int64": np.int64, "uint8": np.uint8}


@given(
    unit=st.sampled_from(UNITS),
    operator=st.sampled_from(["ArgMax", "ArgMin"]),
    type_=st.sampled_from([*TYPES]),
    shape=st.lists(st.integers(1, 21), min_size=1, max_size=3),
    keep=st.integers(0, 1),
    last=st.integers(0, 1),
    seed=SEEDS,
)
def test_search(unit, operator, type_, shape, keep, last, seed):
    rng = np.random.default_rng(seed)
    x, axis = whole(rng, *shape, dtype=TYPES[type_]), rng.integers(-len(shape), len(shape))
    if x.dtype.kind == "f":
        x[rng.random(shape) < 0.1] = np.nan
    proto = model(
        f"""({type_}{shape} x) => (y) {{
            y = {operator}<axis = {axis}, keepdims = {keep}, select_last_index = {last}>(x)
        }}"""
    )
    assert check(proto, {"x": x}, unit=unit) == ["search"]


@pytest.mark.parametrize("length", ["5", "500", "C"])
def test_the_kernel_is_only_for_short_axes(length):
    rng, columns = np.random.default_rng(0), 500 if length == "500" else 5
    proto = model(f"(float[N, {length}] x) => (y) {{ y = ArgMax<axis = 1>(x) }}")
    feeds = ({"x": whole(rng, rows, columns)} for rows in (0, 1, 2500))
    assert ("search" in check(proto, *feeds)) == (length == "5")
