from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure.graph.shapes.resize import _as_ratio
from tenure.ops.resize_taps import Stretch, nearest_pixels, source_positions
from tests.ops.oracle import evaluate
from tests.support import SEEDS, UNITS, assert_close, check, checked_session, model, normal
from tests.units import UNITS_BY_COST

TRANSFORMATIONS = st.sampled_from(
    [
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
        *("align_corners", "asymmetric", "tf_crop_and_resize"),
    ]
)
SCALES = st.sampled_from([1, 2, 0.5, 0.7, 1 / 3, 1.5, 2.3])
ORDERS = st.sampled_from([[0, 1, 2, 3], [0, 3, 1, 2]])


@pytest.mark.parametrize("unit", UNITS_BY_COST)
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


def nearest(transformation, rounding, opset=19, shape="[1, 1, N]", by="scales"):
    """A function from scales or sizes to a model that has them as a weight."""
    attributes = f'<coordinate_transformation_mode="{transformation}", nearest_mode="{rounding}">'
    operator = "Upsample" if opset < 10 else "Resize"
    call = f"{attributes}(x, roi, {'roi,' * (by == 'sizes')} k)" if opset > 10 else "(x, k)"
    text = f"(float{shape} x) => (y) {{ y = {operator}{call} }}"
    return lambda k: model(text, opset, roi=np.float32([]), k=k)


def pixels_of(proto, length):
    """The pixels that a model picks, on which the kernels and the reference must agree."""
    feeds = {"x": np.arange(length, dtype=np.float32)[None, None]}
    check(proto, feeds)
    return evaluate(proto, feeds)[0][0, 0].tolist()


@pytest.mark.parametrize("shape", ["[1, 1, N]", "[1, 1, 30]"])
@pytest.mark.parametrize(
    ("transformation", "rounding", "opset", "scale", "expected"),
    [
        ("asymmetric", "floor", 19, 1 / 3, range(0, 30, 3)),
        ("asymmetric", "floor", 11, 0.2, range(0, 30, 5)),
        ("asymmetric", "floor", 9, 1.1, [i * 10 // 11 for i in range(33)]),
        ("asymmetric", "ceil", 13, 0.7, [-(-i * 10 // 7) for i in range(21)]),
        ("asymmetric", "ceil", 10, 0.7, [-(-i * 10 // 7) for i in range(21)]),
        ("half_pixel", "round_prefer_ceil", 19, 0.1, [5, 15, 25]),
        ("half_pixel", "round_prefer_floor", 19, 1 / 6, range(2, 30, 6)),
        ("half_pixel_symmetric", "floor", 13, 1 / 3, range(1, 30, 3)),
        ("tf_half_pixel_for_nn", "floor", 13, 0.1, [5, 15, 25]),
        ("tf_half_pixel_for_nn", "floor", 19, 0.2, range(2, 30, 5)),
    ],
)
def test_a_scale_means_the_fraction_that_it_was_rounded_from(
    shape, transformation, rounding, opset, scale, expected
):
    proto = nearest(transformation, rounding, opset, shape)(np.float32([1, 1, scale]))
    assert pixels_of(proto, 30) == list(expected)


def test_a_region_means_the_fractions_that_it_was_rounded_from():
    proto = model(
        """(float[1, 1, N] x) => (y) { y = Resize<axes = [2], nearest_mode = "floor",
            coordinate_transformation_mode = "tf_crop_and_resize">(x, roi, , sizes) }""",
        roi=np.float32([0.7, 0.9]),
        sizes=[3],
    )
    assert pixels_of(proto, 11) == [7, 8, 9]


def test_an_axis_too_long_for_float32_skips_no_pixel():
    stretch = Stretch(0, 2**26 + 3, 3, Fraction(3, 2**26 + 3))
    positions = source_positions(stretch, "asymmetric", (0, 1))
    pixels = nearest_pixels(stretch, positions, "asymmetric", "floor")
    assert pixels.tolist() == [i * stretch.original // 3 for i in range(3)]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_an_image_whose_shape_does_not_change_is_copied(mode):
    proto = model(
        f'(float[1, 1, H, W] x) => (y) {{ y = Resize<mode = "{mode}">(x, scales) }}',
        10,
        scales=np.float32([1, 1, 1.1, 1.1]),
    )
    small, large = ({"x": normal(np.random.default_rng(0), 1, 1, 9, n)} for n in (9, 20))
    check(proto, large, small, large, tolerance=1e-6)
    np.testing.assert_array_equal(evaluate(proto, small)[0], small["x"])


PYTORCH_SCALES = [1 / 7, 0.1, 0.2, 0.3, 1 / 3, 0.6, 2 / 3, 0.7, 0.9, 1.1, 1.3, 5 / 3, 2.3, 3, 7]


@pytest.mark.full
@pytest.mark.parametrize(
    ("mode", "transformation", "rounding", "opset"),
    [
        *(("nearest", "asymmetric", "floor", opset) for opset in (9, 10, 13)),
        ("nearest-exact", "half_pixel", "round_prefer_ceil", 19),
        ("nearest-exact", "tf_half_pixel_for_nn", "floor", 13),
    ],
)
def test_pytorch_picks_the_same_pixels(mode, transformation, rounding, opset):
    import torch

    cases = [("scales", "scale_factor", s) for s in PYTORCH_SCALES if opset > 10 or s > 1]
    cases += [("sizes", "size", size) for size in (2, 46, 61, 224) if opset > 10]
    for by, keyword, amount in cases:
        weight = np.array([1, 1, amount], np.float32 if by == "scales" else np.int64)
        proto = nearest(transformation, rounding, opset, by=by)(weight)
        with checked_session(proto) as session:
            for length in [*range(10, 40), 50, 224, 4097]:
                x = np.arange(length, dtype=np.float32)[None, None]
                y = torch.nn.functional.interpolate(torch.tensor(x), mode=mode, **{keyword: amount})
                results = session.run(None, {"x": x}) + evaluate(proto, {"x": x})
                # PyTorch makes 114 pixels of 50 × 2.3, and onnxruntime 115.
                kept = y.shape[2] if (length, amount) == (50, 2.3) else None
                assert_close([result[..., :kept] for result in results], [y.numpy()] * 2)


@pytest.mark.full
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dynamo", "opset"), [(False, 11), (False, 17), (True, 18)])
def test_exported_interpolation_gives_what_pytorch_does(dynamo, opset, tmp_path):
    import torch

    calls = [{"scale_factor": scale} for scale in PYTORCH_SCALES] + [{"size": (46, 7)}]
    calls += [{"scale_factor": scale, "mode": "bilinear"} for scale in (0.2, 1 / 3, 1.3)]

    class Resizes(torch.nn.Module):
        def forward(self, x):
            return tuple(torch.nn.functional.interpolate(x, **call) for call in calls)

    x, path = normal(np.random.default_rng(0), 1, 2, 35, 63), tmp_path / "resizes.onnx"
    example = (torch.tensor(x),)
    torch.onnx.export(
        Resizes().eval(), example, path, input_names=["x"], dynamo=dynamo, opset_version=opset
    )
    with checked_session(path) as session:
        assert_close(session.run(None, {"x": x}), [y.numpy() for y in Resizes()(*example)], 1e-5)


@settings(max_examples=8)
@given(
    mode=st.sampled_from(["linear", "cubic"]),
    transformation=TRANSFORMATIONS.filter(lambda name: name != "tf_crop_and_resize"),
    flags=st.tuples(st.integers(0, 1), st.integers(0, 1)),
    scales=st.tuples(SCALES, SCALES),
    element=st.sampled_from(["uint8", "int8"]),
    axes=st.sampled_from([[2, 3], [3, 2], [1, 2]]),
    fixed=st.booleans(),
    seed=SEEDS,
    unit=st.sampled_from(UNITS),
)
def test_bytes_are_exact(unit, mode, transformation, flags, scales, element, axes, fixed, seed):
    shape = [2, 9, 12, 21]
    proto = model(
        f"""({element}{shape if fixed else "[2, A, B, C]"} x) => (y) {{
            y = Resize<
                mode = "{mode}", coordinate_transformation_mode = "{transformation}",
                antialias = {flags[0]}, exclude_outside = {flags[1]}, axes = {axes}
            >(x, , scales)
        }}""",
        scales=np.float32(scales),
    )
    x = np.random.default_rng(seed).integers(0, 256, shape).astype(element)
    check(proto, {"x": x}, unit=unit)
