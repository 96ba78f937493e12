"""The RoiAlign kernel."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tenure
from tenure import errors
from tests.support import REFERENCE, SEEDS, UNITS, check, checked_session, model, normal


def aligning(attributes="", opset=21):
    inputs = "float[N, C, H, W] x, float[R, 4] rois, int64[R] images"
    call = f"RoiAlign<output_height = 2, output_width = 17 {attributes}>(x, rois, images)"
    return model(f"({inputs}) => (y) {{ y = {call} }}", opset)


def regions(rng, count, *shape):
    """Regions that are inside, outside, empty, inverted and far larger than the image."""
    rois = rng.integers(-8, 40, (count, 4)) / 2 * rng.choice([1, 1, 0.37, 30], (count, 1))
    images = rng.integers(0, shape[0], count)
    return {"x": normal(rng, *shape), "rois": np.float32(rois), "images": images}


@settings(max_examples=8)
@given(
    seed=SEEDS,
    mode=st.sampled_from(["avg", "max"]),
    ratio=st.sampled_from([0, 0, -1, 1, 3]),
    scale=st.sampled_from([1.0, 0.3]),
    opset=st.sampled_from([10, 21]),
    unit=st.sampled_from(UNITS),
)
def test_roi_align(seed, mode, ratio, scale, opset, unit):
    rng = np.random.default_rng(seed)
    attributes = f', mode = "{mode}", sampling_ratio = {ratio}, spatial_scale = {scale}'
    sizes = (30, 2, 19, 9, 14), (4, 1, 1, 1, 1), (0, 1, 3, 2, 2), (2, 1, 0, 2, 2)
    runs = [regions(rng, *lengths) for lengths in sizes]
    check(aligning(attributes, opset), *runs, unit=unit, tolerance=1e-5 * (mode == "avg"))


def test_a_vast_region_costs_no_more_than_its_image():
    feeds = regions(np.random.default_rng(0), 2, 1, 3, 4, 4)
    feeds["rois"] = np.float32([[-1e15, -1e15, 1e15, 1e15], [-3e38, -3e38, 3e38, 3e38]])
    with checked_session(aligning()) as session:
        np.testing.assert_allclose(session.run(None, feeds)[0], 0, atol=1e-20)


@pytest.mark.parametrize(
    "change",
    [
        {"images": np.int64([2])},
        {"images": np.int64([-(2**40)])},
        {"rois": np.float32([[0, 0, np.nan, 1]])},
        {"rois": np.float32([[0, -np.inf, 1, 1]]), "images": np.int64([2])},
    ],
)
def test_bad_regions_raise_the_error_of_the_reference(change):
    feeds, messages = regions(np.random.default_rng(0), 1, 2, 3, 4, 4) | change, set()
    for session in (
        checked_session(aligning()),
        tenure.InferenceSession(aligning(), providers=[REFERENCE]),
    ):
        with session, pytest.raises(errors.InvalidArgument) as caught:
            session.run(None, feeds)
        messages.add(str(caught.value))
    assert len(messages) == 1
