"""Random operators draw from the right distribution, and repeat only with a seed."""

import numpy as np
import pytest

from tests.ops.single import f32, node, zeros
from tests.support import REFERENCE, checked_session, model

COUNT = 20_000
DRAWS = [  # with their mean and their standard deviation
    (node("RandomNormal", shape=[COUNT], mean=3.0, scale=2.0), 3, 2),
    (node("RandomNormalLike", zeros(COUNT), dtype=11), 0, 1),
    (node("RandomUniform", shape=[COUNT], low=2.0, high=8.0), 5, 3**0.5),
    (node("RandomUniformLike", zeros(COUNT)), 0.5, 12**-0.5),
    (node("Bernoulli", f32([0.2] * COUNT)), 0.2, 0.4),
    (node("Multinomial", f32([[1e3, "-inf", 1e3 + np.log(4)]]), sample_size=COUNT), 1.6, 0.8),
    (node("Dropout", f32([1] * COUNT), f32(0.2), True), 1, 0.5),
]


@pytest.mark.parametrize(("draw", "mean", "deviation"), DRAWS, ids=str)
def test_distribution(draw, mean, deviation):
    seed = 7 if draw.operator == "Dropout" else 7.0
    seeded = draw._replace(attributes=draw.attributes | {"seed": seed})
    values = seeded.run()
    np.testing.assert_allclose(
        [values.mean(), values.std()], [mean, deviation], atol=deviation / 30
    )
    assert np.array_equal(seeded.run(), values)
    assert not np.array_equal(draw.run(), draw.run())


@pytest.mark.parametrize("dtype", [10, 16])
def test_a_narrow_type_never_rounds_up_to_the_bound(dtype):
    assert node("RandomUniform", shape=[COUNT], dtype=dtype, seed=1.0).run().max() < 1


@pytest.mark.parametrize("draw", ["RandomNormalLike(w)", "Dropout(w, half, yes)"])
def test_draws_are_neither_folded_nor_merged(draw):
    text = f"() => (float[64] a, float[64] b) {{ a = {draw}  b = {draw} }}"
    with checked_session(model(text, w=f32([1] * 64), half=0.5, yes=True)) as session:
        assert len({x.tobytes() for _ in range(2) for x in session.run(None, {})}) == 4


def test_a_seed_gives_a_stream_that_a_new_session_repeats():
    body = "b (int64 i, bool c) => (bool c, r) { r = RandomNormal<shape = [8], seed = 5.0>() }"
    proto = model(f"() => (y) {{ y = Loop<body = {body}>(three, yes) }}", three=3, yes=True)

    def draws():
        with checked_session(proto) as session:
            return [row.tobytes() for _ in range(2) for row in session.run(None, {})[0]]

    assert len(set(draws())) == 6
    assert draws() == draws()


NOISE = model("(float[N] x) => (y) { r = RandomNormalLike<seed = 3.0>(x)  m = Neg(r)  y = Neg(m) }")


def test_the_stream_goes_on_when_a_new_plan_is_built(plans_built):
    feeds = {"x": zeros(8)}
    with checked_session(NOISE) as plain, checked_session(NOISE) as replanned:
        expected = [plain.run(None, feeds)[0].tolist() for _ in range(4)]
        drawn = [replanned.run([name], feeds)[0].tolist() for name in "yry"]
        replanned.set_providers([REFERENCE])
        drawn.append(replanned.run(None, feeds)[0].tolist())
    assert plans_built() == 4
    assert drawn == expected
    assert len({tuple(draw) for draw in drawn}) == 4


def test_a_run_that_starts_again_repeats_its_draws(plans_built):
    body = "b (int64 i, bool c, s) => (bool c, t) { t = Concat<axis = 0>(s, s) }"
    text = f"""(float[8] x, int64 n) => (y, z) {{
        y = RandomNormalLike<seed = 3.0>(x)  z = Loop<body = {body}>(n, yes, y)
    }}"""
    with checked_session(model(text, yes=True)) as restarted, checked_session(NOISE) as plain:
        y, _ = restarted.run(None, {"x": zeros(8), "n": 3})
        assert plans_built() > 2
        np.testing.assert_array_equal(y, plain.run(None, {"x": zeros(8)})[0])
