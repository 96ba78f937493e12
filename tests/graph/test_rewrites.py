"""Each rewrite fires on what it is for, stays away from near misses, and keeps the answer."""

import logging

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tenure
from tenure.graph.rewrites import REWRITES
from tests.ops.oracle import evaluate
from tests.support import REFERENCE, SEEDS, assert_close, check, checked_session, model, normal

WEIGHTS = {
    "zero": 0.0,
    "half": 0.5,
    "one": 1.0,
    "two": 2.0,
    "three": 3.0,
    "minus_one": -1.0,
    "root2": 2**0.5,
    "root_half": 0.5**0.5,
    "tiny": 1e-5,
    "huge": 1e4,
    "wide_half": np.full((1, 1, 1, 1, 1), 0.5, np.float32),
    "wide_tiny": np.full((1, 1, 1, 1, 1), 1e-5, np.float32),
    "wide_mask": np.ones((2, 1, 1, 1, 1), np.float32),
    "channels": np.array([0.5, 2, 3], np.float32),
    "filters": np.arange(9, dtype=np.float32).reshape(3, 3, 1, 1),
    "last": [-1],
    "last_two": [-2, -1],
    "third": [2],
    "index": -2,
    "wide": np.arange(18, dtype=np.float32).reshape(3, 6) / 9,
    "other": np.arange(18, dtype=np.float32).reshape(3, 6) % 5,
    "six": np.arange(6, dtype=np.float32),
    "heads": [0, 0, 0, 2, 3],
    "nan": float("nan"),
    "yes": np.array([True]),
    "some": np.array([True, False, True]).reshape(3, 1, 1),
}
GATE = "s = Div(x, root2)  e = Erf(s)  g = Add(e, one)"
CENTRE = "m = ReduceMean(x, last)  d = Sub(x, m)"
SPREAD = "q = Pow(d, two)  v = ReduceMean(q, last)  w = Add(v, tiny)  r = Sqrt(w)"
SCORES = "k = Transpose<perm = [0, 1, 3, 2]>(z)  s = MatMul(x, k)"
MIX = "p = Softmax(l)  y = MatMul(p, z)"
MATRICES = "a = Flatten<axis = 3>(x)  b = Flatten<axis = 3>(z)"
TORCH_KEYS = """
    lead = Shape<end = 2>(z)  rows = Shape<start = 2, end = 3>(z)  depth = Shape<start = 3>(z)
    flat = Concat<axis = 0>(last, rows, depth)  r = Reshape(z, flat)
    t = Transpose<perm = [0, 2, 1]>(r)
"""
PIXELS = "p = Transpose<perm = [0, 2, 3, 1]>(x)"
FLAT = f"{PIXELS}  f = Flatten<axis = 3>(p)  lead = Shape<end = 3>(p)"
UNFLAT = "to = Concat<axis = 0>(lead, last)  r = Reshape(g, to)"
KEYS = "c = MatMul(p, other)  k = Reshape(c, heads)"
QUERIES = f"{PIXELS}  a = MatMul(p, wide)  b = Add(six, a)  q = Reshape(b, heads)"

MATCHES = [
    ("project_without_flattening", f"{FLAT}  g = Gemm(f, wide, six)  {UNFLAT}  y = Relu(r)"),
    ("merge_projections", f"{QUERIES}  {KEYS}  y = Sub(q, k)"),
    ("fix_bounds", "y = Clip(x, minus_one, half)"),
    ("expand_group_normalization", "y = GroupNormalization<num_groups = 1>(x, channels, channels)"),
    ("recognise_gelu", f"{GATE}  p = Mul(x, g)  y = Mul(p, half)"),
    ("recognise_gelu", f"{GATE}  p = Mul(g, x)  y = Div(p, two)"),
    ("recognise_gelu", f"{GATE}  h = Mul(half, x)  y = Mul(h, g)"),
    (
        "recognise_gelu",
        f"{GATE.replace('Div(x, root2)', 'Mul(root_half, x)')}  h = Mul(g, half)  y = Mul(x, h)",
    ),
    ("recognise_gelu", f"{GATE}  p = Mul(x, g)  o = Mul(p, half)  y = Add(o, e)"),
    ("recognise_normalization", f"{CENTRE}  {SPREAD}  y = Div(d, r)"),
    ("recognise_normalization", f"{CENTRE}  {SPREAD}  o = Div(d, r)  y = Add(o, m)"),
    ("recognise_normalization", f"{CENTRE}  {SPREAD}  y = Div(d, r)".replace("last", "last_two")),
    ("recognise_normalization", f"d = Neg(x)  {SPREAD}  i = Div(one, r)  y = Mul(i, d)"),
    ("recognise_normalization", f"m = ReduceMean(z, last)  d = Sub(x, m)  {SPREAD}  y = Div(d, r)"),
    (
        "recognise_normalization",
        f"m = ReduceMean(x, third)  d = Sub(x, m)  {SPREAD}  y = Div(d, r)",
    ),
    ("recognise_attention", f"{SCORES}  l = Identity(s)  {MIX}"),
    (
        "recognise_attention",
        f"{SCORES}  t = Mul(s, half)  b = ReduceMax(k, third)  l = Add(b, t)  {MIX}",
    ),
    (
        "recognise_attention",
        f"{SCORES}  l = Add(s, zero)  {MIX}".replace(
            "s = MatMul(x", "u = Mul(x, half)  s = MatMul(u"
        ),
    ),
    (
        "transpose_without_reshapes",
        f"{TORCH_KEYS}  to = Concat<axis = 0>(lead, depth, rows)  y = Reshape(t, to)",
    ),
    (
        "merge_transposes",
        "t = Transpose<perm = [1, 2, 0, 3]>(x)  y = Transpose<perm = [3, 0, 2, 1]>(t)",
    ),
    (
        "compute_before_expanding",
        "s = Shape(x)  e = Expand(yes, s)  w = Where(e, one, two)  y = Add(x, w)",
    ),
    ("drop_identity", "c = Cast<to = 1>(x)  d = Dropout(c)  y = Neg(d)"),
    ("drop_foregone_choice", "y = Where(yes, z, one)"),
    ("drop_foregone_choice", "no = Not(yes)  y = Where(no, z, x)"),
    ("expand_cast_like", "i = Greater(x, zero)  y = CastLike(i, z)"),
    ("expand_constant_of_shape", "s = Shape(x)  y = ConstantOfShape<value = float[1] {3}>(s)"),
    *(("expand_power", f"y = Pow(x, {n})") for n in ("one", "two", "three", "minus_one")),
    ("expand_gemm", f"{MATRICES}  y = Gemm<transA = 1, alpha = 0.5, beta = 2.0>(a, b, one)"),
    ("expand_gemm", f"{MATRICES}  y = Gemm<transB = 1>(a, b)"),
    ("expand_bias", "y = Conv(x, filters, channels)"),
    ("expand_global_pool", "y = GlobalMaxPool(x)"),
    (
        "expand_batch_normalization",
        "y = BatchNormalization(x, channels, channels, channels, channels)",
    ),
    ("expand_normalization", "y = LayerNormalization<axis = 2>(x, z, one)"),
    ("expand_normalization", "y = RMSNormalization(x, z)"),
    ("expand_normalization", "y = InstanceNormalization(x, channels, channels)"),
    ("gather_one_as_slice", "y = Gather<axis = 1>(x, index)"),
]
NEAR_MISSES = [
    ("project_without_flattening", f"{FLAT}  g = Gemm(f, wide, six)  y = Reshape(g, last)"),
    (
        "project_without_flattening",
        f"{FLAT}  g = Gemm(f, wide)  {UNFLAT}  t = ReduceMax(g)  y = Add(r, t)",
    ),
    (
        "merge_projections",
        f"{QUERIES}  {KEYS}  t = ReduceMax(c)  y = Sum(q, k, t)",
    ),
    (
        "merge_projections",
        f"{QUERIES}  n = Neg(p)  c = MatMul(n, other)  k = Reshape(c, heads)  y = Sub(q, k)",
    ),
    ("fix_bounds", "y = Clip(x, nan, half)"),
    ("fix_bounds", "y = Clip(x, one, half)"),
    ("recognise_gelu", f"{GATE}  p = Mul(z, g)  y = Mul(p, half)"),
    ("recognise_gelu", f"{GATE}  p = Mul(x, g)  y = Mul(p, two)"),
    ("recognise_gelu", f"{GATE}  p = Mul(x, g)  y = Mul(p, wide_half)"),
    ("recognise_gelu", f"{GATE.replace('Div', 'Mul')}  p = Mul(x, g)  y = Mul(p, half)"),
    ("recognise_gelu", f"{GATE.replace('one', 'two')}  p = Mul(x, g)  y = Mul(p, half)"),
    ("recognise_normalization", f"{CENTRE}  {SPREAD}  y = Div(d, r)".replace("last", "third")),
    ("recognise_normalization", f"{CENTRE}  {SPREAD}  y = Div(x, r)"),
    ("recognise_normalization", f"{CENTRE}  {SPREAD}  y = Div(d, r)".replace("tiny", "wide_tiny")),
    ("recognise_normalization", f"{CENTRE}  {SPREAD}  i = Div(two, r)  y = Mul(d, i)"),
    ("recognise_attention", f"{SCORES}  p = Softmax<axis = 2>(s)  y = MatMul(p, z)"),
    ("recognise_attention", f"{SCORES}  l = Add(s, wide_mask)  {MIX}"),
    ("recognise_attention", f"{SCORES}  l = Div(s, huge)  {MIX}"),
    (
        "recognise_attention",
        f"{SCORES}  p = Softmax(s)  o = MatMul(p, z)  t = ReduceSum(p)  y = Add(o, t)",
    ),
    (
        "transpose_without_reshapes",
        f"{TORCH_KEYS}  to = Concat<axis = 0>(lead, rows, depth)  y = Reshape(t, to)",
    ),
    ("compute_before_expanding", "s = Shape(x)  e = Expand(one, s)  y = Add(e, x)"),
    ("drop_foregone_choice", "y = Where(yes, one, z)"),
    ("drop_foregone_choice", "y = Where(some, x, z)"),
    ("drop_identity", "c = Cast<to = 6>(x)  y = Cast<to = 1>(c)"),
]
LENGTHS = st.integers(2, 20)


def graph(body, opset=24):
    text = f"(float[N, 3, S, D] x, float[N, 3, S, D] z) => (y) {{ {body} }}"
    return model(text, opset, **WEIGHTS)


def rewrites_applied(proto, seed, shape, caplog):
    """Checks the simplified graph on kernels, and on the reference operators too."""
    rng = np.random.default_rng(seed)
    feeds = {"x": normal(rng, 2, 3, *shape), "z": normal(rng, 2, 3, *shape)}
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "tenure.rewrites"):
        check(proto, feeds, tolerance=2e-5)
    with tenure.InferenceSession(proto, providers=[REFERENCE]) as session:
        assert_close(session.run(None, feeds), evaluate(proto, feeds), tolerance=2e-5)
    return {record.args[0] for record in caplog.records if record.name == "tenure.rewrites"}


@pytest.mark.parametrize(("rewrite", "body"), MATCHES)
@given(seed=SEEDS, shape=st.tuples(LENGTHS, LENGTHS))
@settings(max_examples=4)
def test_a_match(rewrite, body, caplog, seed, shape):
    assert rewrite in rewrites_applied(graph(body), seed, shape, caplog)


@pytest.mark.parametrize(("rewrite", "body"), NEAR_MISSES)
@given(seed=SEEDS, shape=st.tuples(LENGTHS, LENGTHS))
@settings(max_examples=3)
def test_a_near_miss(rewrite, body, caplog, seed, shape):
    assert rewrite not in rewrites_applied(graph(body), seed, shape, caplog)


@given(seed=SEEDS, shape=st.tuples(LENGTHS, LENGTHS), axis=st.integers(-4, 3))
def test_old_softmax_covers_all_later_axes(caplog, seed, shape, axis):
    proto = graph(f"y = Softmax<axis = {axis}>(x)", opset=11)
    assert "expand_old_softmax" in rewrites_applied(proto, seed, shape, caplog)


def test_no_rewrite_goes_untested():
    families = ("activations", "attention", "expansions", "layout", "norms", "projections")
    rewrites = (rewrite for rewrites in REWRITES.values() for rewrite in rewrites)
    registered = {r.name for r in rewrites if r.propose.__module__.endswith(families)}
    assert registered == {name for name, _ in MATCHES} | {"expand_old_softmax"}


def test_the_plan_says_why_a_near_match_was_declined():
    with checked_session(graph(f"{SCORES}  p = Softmax<axis = 2>(s)  y = MatMul(p, z)")) as session:
        assert "the softmax is not over the keys" in str(session.plan)


def test_the_plan_records_the_weights_whose_values_shaped_it():
    with checked_session(graph("p = Pow(x, two)  y = Conv(p, filters, channels)")) as session:
        assert session.plan.relied_on == {"two"}


def test_disabling_optimisation_leaves_patterns_alone():
    level = tenure.GraphOptimizationLevel.ORT_DISABLE_ALL
    proto = graph(f"{SCORES}  l = Identity(s)  {MIX}")
    with checked_session(proto, graph_optimization_level=level) as session:
        assert "softmax" in [step.action for step in session.plan]
