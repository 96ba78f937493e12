"""Attention with several terms and with reshapes: what fuses, and why the rest does not."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import tenure
from tests.ops.oracle import evaluate
from tests.planner.networks import split
from tests.support import (
    REFERENCE,
    SEEDS,
    actions,
    assert_close,
    check,
    checked_session,
    model,
    normal,
)
from tests.units import UNITS_BY_COST

LEAST = np.finfo(np.float32).min
MIX = "p = Softmax(l)  y = MatMul(p, v)"
BIAS_THEN_MASK = f"d = Div(s, root)  a = Add(d, bias)  l = Add(mask, a)  {MIX}"
MASK_THEN_BIAS = f"a = Add(s, mask)  l = Add(a, bias)  {MIX}"
BIAS_THEN_WHERE = f"a = Add(s, bias)  l = Where(hidden, least, a)  {MIX}"
ZEROED = """a = Add(s, bias)  l = Where(hidden, least, a)  p = Softmax(l)
    w = Where(hidden, zero, p)  y = MatMul(w, v)"""
FORMS = {
    "hidden weights zeroed": ZEROED,
    "bias, then mask": BIAS_THEN_MASK,
    "mask, then bias": MASK_THEN_BIAS,
    "bias, then where": BIAS_THEN_WHERE,
    "scaled sum": f"a = Add(s, bias)  d = Div(a, root)  l = Where(hidden, least, d)  {MIX}",
    "where, then two terms": f"""n = Not(hidden)  w = Where(n, s, root)
        a = Add(w, bias)  l = Add(a, mask)  {MIX}""",
    "merged heads": """qm = Reshape(q, merged_q)  km = Reshape(k, merged_k)
        vm = Reshape(v, merged_v)  sm = MatMul(qm, km)  own = Sin(qm)  term = ReduceMax(own, last)
        a = Add(sm, term)  r = Reshape(a, whole)  l = Where(hidden, least, r)  p = Softmax(l)
        pm = Reshape(p, merged_s)  y = MatMul(pm, vm)""",
    "windows": f"""a = Add(s, bias)  r = Reshape(a, windows)  u = Unsqueeze(mask, first)
        m = Add(r, u)  l = Reshape(m, whole)  {MIX}""",
}


def attention(body, outputs="y", element="float"):
    """A graph with the scores `s` of two sequences and three heads, which `body` goes on from."""
    shapes = "".join(
        f"{x}_end = Shape<start = 2>({x})  merged_{x} = Concat<axis = 0>(six, {x}_end)  "
        for x in "qkvs"
    )
    text = f"""({element}[2, 3, T, 8] q, {element}[2, 3, 8, S] k, {element}[2, 3, S, 5] v,
                float[3, T, S] bias, float[2, 1, 1, S] mask, bool[2, 1, T, S] hidden)
                => ({outputs}) {{
        s = MatMul(q, k)  {shapes}  whole = Shape(s)
        windows = Concat<axis = 0>(split, s_end)  crossed = Concat<axis = 0>(swap, s_end)  {body}
    }}"""
    lists = {"six": [6], "split": [1, 2, 3], "swap": [3, 2], "first": [0], "last": [-1]}
    text = text.replace("Reshape", "Reshape<allowzero = 1>")  # there may be no queries
    return model(text, root=3.0, zero=0.0, least=LEAST, **lists)


def padded(seed, queries, keys, filler=LEAST):
    """Feeds in which the first sequence is half padding, and the second is all padding."""
    rng = np.random.default_rng(seed)
    padding = (np.arange(keys) >= np.array([[keys // 2], [0]])).reshape(2, 1, 1, keys)
    return {
        "q": normal(rng, 2, 3, queries, 8),
        "k": normal(rng, 2, 3, 8, keys),
        "v": normal(rng, 2, 3, keys, 5),
        "bias": normal(rng, 3, queries, keys),
        "mask": np.where(padding, np.float32(filler), np.float32(0)),
        "hidden": padding | (rng.random((2, 1, queries, keys)) < 0.2),
    }


@pytest.mark.parametrize("form", FORMS)
@given(seed=SEEDS, queries=st.integers(0, 70), keys=st.integers(1, 200))
@example(seed=0, queries=2, keys=9)
@settings(max_examples=3)
def test_several_terms_run_on_the_fused_kernel(form, seed, queries, keys):
    proto, feeds = attention(FORMS[form]), padded(seed, queries, keys)
    kernels = check(proto, feeds, tolerance=2e-5)
    assert "attention" in kernels
    assert "softmax" not in kernels


@pytest.mark.parametrize("form", FORMS)
def test_the_reference_operator_applies_the_terms_in_order(form):
    proto, feeds = attention(FORMS[form]), padded(0, 4, 6)
    with tenure.InferenceSession(proto, providers=[REFERENCE]) as session:
        assert "Attention" in actions(session)
        assert_close(session.run(None, feeds), evaluate(proto, feeds), 2e-5)


@pytest.mark.parametrize("unit", UNITS_BY_COST)
def test_a_mask_absorbs_the_score_even_if_the_next_term_cancels_it(unit):
    feeds = padded(0, 20, 30)
    feeds["bias"][:] = -LEAST
    feeds["mask"][:] = LEAST
    with checked_session(attention(MASK_THEN_BIAS), unit) as session:
        (y,) = session.run(None, feeds)
    np.testing.assert_allclose(y, feeds["v"].mean(2, keepdims=True).repeat(20, 2), atol=1e-6)


@pytest.mark.parametrize(
    "body", [BIAS_THEN_MASK, BIAS_THEN_WHERE, ZEROED, f"l = Add(s, mask)  {MIX}"]
)
def test_padding_is_skipped_only_if_no_term_makes_it_matter(body):
    traps = [
        ("bias", (1, 3, -2), 3e38),
        ("bias", (1, 3, -2), np.nan),
        ("bias", (1, 3, -2), np.inf),
        ("k", (0, 1, 3, -2), 2.0**20),
        ("k", (0, 1, 3, -2), np.nan),
        ("v", (0, 1, -2, 3), np.inf),
    ]
    all_feeds = [padded(0, 40, 130, -np.inf), padded(0, 3, 0)]
    for name, place, value in traps:
        all_feeds.append(feeds := padded(0, 40, 130, -2000))
        feeds["mask"][1], feeds[name][place] = 0, value
    check(attention(body), *all_feeds, tolerance=2e-5)


@pytest.mark.parametrize("body", [BIAS_THEN_MASK, ZEROED])
def test_fetching_one_query_selects_its_row_of_every_term(body):
    proto = attention(f"{body}  row = Gather<axis = 2>(y, first)", "row")
    assert "softmax" not in check(proto, padded(0, 20, 30), tolerance=2e-5)


def test_a_term_that_sequences_share_is_not_copied_for_each():
    proto = attention(f"e = Expand(bias, whole)  a = Add(s, e)  l = Add(a, mask)  {MIX}")
    assert check(proto, padded(0, 20, 30), tolerance=2e-5).count("transpose_copy") == 1
    with checked_session(proto) as session:
        (copy,) = (step for step in session.plan if step.action == "transpose_copy")
    assert copy.operands[0].shape[:-2] == (3,)


def test_devices_that_share_the_heads_each_get_their_part_of_every_term():
    rng = np.random.default_rng(0)
    text = f"""(float[7, 32] x, float[4, 7, 7] bias, float[7] mask) => (y) {{
        qp = MatMul(x, wq)  qh = Reshape(qp, heads)  q = Transpose<perm = [1, 0, 2]>(qh)
        kp = MatMul(x, wk)  kh = Reshape(kp, heads)  k = Transpose<perm = [1, 2, 0]>(kh)
        vp = MatMul(x, wv)  vh = Reshape(vp, heads)  v = Transpose<perm = [1, 0, 2]>(vh)
        s = MatMul(q, k)  {MASK_THEN_BIAS}
    }}"""
    weights = {name: normal(rng, 32, 32) / 8 for name in ("wq", "wk", "wv")}
    proto = model(text, heads=[7, 4, 8], **weights)
    feeds = {"x": normal(rng, 7, 32), "bias": normal(rng, 4, 7, 7), "mask": normal(rng, 7)}
    with split(proto, "tensor", checked=True) as session:
        assert actions(session).count("attention") == 2
        assert_close(session.run(None, feeds), evaluate(proto, feeds), 2e-5)


@pytest.mark.parametrize(
    ("body", "outputs", "reason"),
    [
        (BIAS_THEN_MASK, "y, a", "something else reads the scores"),
        (BIAS_THEN_MASK, "y, p", "something else reads the scores"),
        (f"[cap] l = Tanh(s)  {MIX}", "y", "the scores pass through node 'cap' (Tanh)"),
        (ZEROED.replace("zero, p", "p, zero"), "y", "the weights pass through"),
        (ZEROED.replace("least", "mask"), "y", "the weights pass through"),
        (f"l = Sub(bias, s)  {MIX}", "y", "the scores pass through"),
        (
            "p = Softmax(s)  [drop] w = Where(hidden, zero, p)  y = MatMul(w, v)",
            "y",
            "the weights pass through node 'drop' (Where)",
        ),
        (
            f"a = Add(s, bias)  m = Add(a, mask)  l = Div(m, root)  {MIX}",
            "y",
            "it scales the scores after several terms",
        ),
        (
            f"r = Reshape(s, crossed)  a = Add(r, root)  l = Reshape(a, whole)  {MIX}",
            "y",
            "in ways that do not nest",
        ),
    ],
)
def test_the_plan_says_why_attention_is_not_fused(body, outputs, reason):
    proto, feeds = attention(body, outputs), padded(0, 4, 6)
    with checked_session(proto) as session:
        (note,) = session.plan.notes
        assert reason in note
        assert "attention" not in actions(session)
        assert_close(session.run(None, feeds), evaluate(proto, feeds), 2e-5)


def test_the_plan_names_a_type_that_has_no_fused_kernel():
    with checked_session(attention(f"l = Identity(s)  {MIX}", element="double")) as session:
        assert "no fused kernel for float64" in session.plan.notes[0]


def test_a_gate_is_not_reported_as_attention():
    text = """(float[N, 4] x) => (y) {
        s = MatMul(x, w)  t = Tanh(s)  p = Softmax(t)  y = MatMul(p, w)
    }"""
    with checked_session(model(text, w=np.eye(4, dtype=np.float32))) as session:
        assert not session.plan.notes
