"""What does not change from turn to turn leaves the bodies of Loop and Scan."""

import numpy as np
import pytest

import tenure
from tests.ops.oracle import evaluate
from tests.support import actions, assert_close, check, checked_session, model, whole

RNG = np.random.default_rng(0)
W = whole(RNG, 8, 8)
CARRYING = """(int64 trips, float[N, 8] x) => (same, y, all) {
    same, y, all = Loop(trips, , w, x) <body = turn (int64 i, bool go, weights, h)
        => (again, kept, next, float[N, 8] seen) {
        again = Identity(go)  kept = Identity(weights)
        next = MatMul(h, weights)  seen = Neg(next)
    }>
}"""
BODY = "t = Transpose(v)  bias = MatMul(c, t)  next = Add(h, bias)"
LOOP = f"""(float[T, 8] x, float[1, K] c, float[8, J] v) => (y, all) {{
    trips = Size(x)
    y, all = Loop(trips, , start) <body = turn (int64 i, bool go, h)
        => (again, next, float[1, 8] bias) {{ again = Identity(go)  {BODY} }}>
}}"""
SCAN = f"""(float[T, 8] x, float[1, K] c, float[8, J] v) => (y, all) {{
    y, all = Scan(start, x) <num_scan_inputs = 1, body = turn (h, row)
        => (next, float[1, 8] out) {{ {BODY}  out = Mul(next, row) }}>
}}"""
START = whole(RNG, 1, 8)


def feeds(turns, depth=5):
    return {"x": whole(RNG, turns, 8), "c": whole(RNG, 1, 5), "v": whole(RNG, 8, depth)}


def is_product_hoisted(session):
    steps = [*session.plan]
    loop = next(n for n, step in enumerate(steps) if step.kind == "nested")
    (product,) = (n for n, name in enumerate(actions(session)) if name.startswith("matmul"))
    return product < loop


def test_a_carried_weight_is_packed_once_and_follows_an_update():
    with checked_session(model(CARRYING, w=W)) as session:
        assert not any("pack" in name for name in actions(session))
        for w, trips in ((W, 3), (W, 0), (-W, 2)):
            session.update_weights({"w": w})
            given = {"trips": np.array(trips), "x": whole(RNG, 7, 8)}
            found, wanted = session.run(None, given), evaluate(model(CARRYING, w=w), given)
            assert_close(found[: 2 + bool(trips)], wanted[: 2 + bool(trips)])


def test_values_that_change_places_are_still_carried():
    text = CARRYING.replace("kept = Identity(weights)", "kept = Identity(h)")
    check(model(text, w=W), {"trips": np.array(2), "x": whole(RNG, 8, 8)})


@pytest.mark.parametrize("text", [LOOP, SCAN], ids=["Loop", "Scan"])
def test_a_product_of_captures_is_hoisted_and_fails_only_if_a_turn_is_made(text):
    proto = model(text, start=START)
    with checked_session(proto) as session:
        assert is_product_hoisted(session)
        for given in (feeds(0, depth=4), feeds(3), feeds(0)):
            assert_close(session.run(None, given), evaluate(proto, given))
        with pytest.raises(tenure.errors.Fail, match="MatMul"):
            session.run(None, feeds(3, depth=4))


def test_nothing_is_hoisted_if_data_decides_whether_a_turn_is_made():
    text = LOOP.replace("trips = Size(x)", "").replace("float[T, 8] x", "int64 trips")
    with checked_session(model(text, start=START)) as session:
        assert not is_product_hoisted(session)


def test_random_values_are_drawn_in_each_turn():
    text = LOOP.replace("bias = MatMul(c, t)", "p = MatMul(c, t)  bias = RandomUniformLike(p)")
    with checked_session(model(text, start=START)) as session:
        assert is_product_hoisted(session)
        _, draws = session.run(None, feeds(1))
    assert len(np.unique(draws, axis=0)) == len(draws)
