import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure.graph.shapes.resize import _as_ratio
from tests.support import SEEDS, UNITS, check, checked_session, model, normal

TRANSFORMATIONS = st.sampled_from(
    [
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
        *("align_corners", "asymmetric", "tf_crop_and_resize"),
    ]
)
SCALES = st.sampled_from([1, 2, 0.5, 0.7, 1 / 3, 1.5, 2.3])
ORDERS = st.sampled_from([[0, 1, 2, 3], [0, 3, 1, 2]])


@pytest.mark.parametrize("unit", UNITS)
@settings(max_examples=settings().max_examples // 3)
@given(
    mode=st.sampled_from(["nearest", "linear", "cubic"]),
    transformation=TRANSFORMATIONS,
    rounding=st.sampled_from(["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
    flags=st.tuples(st.integers(0, 1), st.integers(0, 1)),
    scales=st.tuples(SCALES, SCALES),
    by_sizes=st.booleans(),
    fixed=st.sampled_from([False, False, True]),
    shape=st.tuples(*[st.integers(1, 21)] * 3),
    order=ORDERS,
    seed=SEEDS,
)
def test_every_mode(
    unit, mode, transformation, rounding, flags, scales, by_sizes, fixed, shape, order, seed
):
    proto = model(
        f"""(float{[2, *shape] if fixed else "[2, A, B, C]"} x) => (y) {{
            t = Transpose<perm = {order}>(x)
            y = Resize<
                mode = "{mode}", coordinate_transformation_mode = "{transformation}",
                nearest_mode = "{rounding}", antialias = {flags[0]}, exclude_outside = {flags[1]},
                axes = [3, 2], extrapolation_value = 1.5
            >(t, roi, {", sizes" if by_sizes else "scales"})
        }}""",
        roi=np.float32([0.2, -0.1, 0.9, 1.2]),
        scales=np.float32(scales),
        sizes=[int(10 * scale) for scale in scales],
    )
    x = normal(np.random.default_rng(seed), 2, *shape)
    tolerance = 0 if mode == "nearest" else 1e-6
    open_width = flags[0] and by_sizes and not fixed  # of the filter
    check(proto, {"x": x}, unit=unit, tolerance=tolerance, native=not open_width)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("operator", "opset", "scale"),
    [("Resize", 19, 1 / 300), ("Resize", 19, 0.7), ("Resize", 10, 0.6), ("Upsample", 9, 2.5)],
)
def test_one_plan_serves_every_length(mode, operator, opset, scale, plans_built):
    proto = model(
        f"""(float[1, 9, N] x) => (y) {{
            r = {operator}<mode = "{mode}">(x, {"," * (opset > 10)} scales)  y = Neg(r)
        }}""",
        opset,
        scales=np.float32([1, 1, scale]),
    )
    rng = np.random.default_rng(0)
    feeds = [{"x": normal(rng, 1, 9, length)} for length in (0, 10, 299, 300, 2100)]
    steps = check(proto, *feeds, tolerance=1e-6)
    assert steps[:2] == ["resize_taps", "gather" if mode == "nearest" else "interpolate"]
    assert plans_built() == 1


def test_sizes_that_may_change_nothing():
    proto = model(
        '(float[N, H] x) => (y) { y = Resize<mode = "cubic">(x, , , sizes) }', sizes=[2, 9]
    )
    x = np.float32([[1, np.inf, 3, 4], [5, 6, 7, 8]])
    with checked_session(proto) as session:
        assert np.isfinite(session.run(None, {"x": x})[0][1]).all()
    assert "interpolate" in check(proto, {"x": x[:, 2:]}, tolerance=1e-6)


@pytest.mark.parametrize("scale", [1 / 300, 300, 0.7, 0.9, 1 / 41, 1.3, 2.1, 5 / 3, 1 / 47])
def test_a_ratio_rounds_as_its_scale_does_up_to_its_limit(scale):
    scale = np.float32(scale)
    ratio, limit = _as_ratio(float(scale))
    lengths = np.unique(np.r_[0:10_000, -10_000:0] % limit)
    exact = lengths * ratio.numerator // ratio.denominator
    np.testing.assert_array_equal(np.floor(lengths.astype(np.float32) * scale), exact)


def test_a_length_beyond_the_limit_gets_another_plan():
    proto = model("(float[N] x) => (y) { y = Resize(x, , scales) }", scales=np.float32([1 / 41]))
    check(proto, *({"x": np.arange(n, dtype="f4")} for n in (40, 41, 82, 4100)), native=False)


def test_channels_stay_last():
    proto = model(
        """(float[1, 5, 6, 16] x) => (y) {
            t = Transpose<perm = [0, 3, 1, 2]>(x)  r = Resize(t, , scales)
            y = Transpose<perm = [0, 2, 3, 1]>(r)
        }""",
        scales=np.float32([1, 1, 2, 2]),
    )
    assert check(proto, {"x": normal(np.random.default_rng(0), 1, 5, 6, 16)}) == ["gather"] * 2
