"""Operators that are spelled in others, or that only have a shape rule."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tenure import errors
from tests.support import SEEDS, check, checked_session, model, normal, whole

SHAPES = st.tuples(st.integers(1, 3), st.integers(1, 12), st.integers(1, 30))
AXES, FLAGS = st.integers(-1, 1), st.integers(0, 1)
FEW = settings(max_examples=settings().max_examples // 2)


def unary(call, rank=3, **constants):
    return model(f"(float[{', '.join('ABCD'[:rank])}] x) => (y) {{ y = {call} }}", **constants)


@FEW
@given(
    operator=st.sampled_from(["ArgMax", "ArgMin"]),
    shape=SHAPES,
    axis=st.integers(-1, 0),
    keep=FLAGS,
    last=FLAGS,
    seed=SEEDS,
)
def test_searches_with_ties_and_nan(operator, shape, axis, keep, last, seed):
    x = np.random.default_rng(seed).choice(
        np.float32([*range(-5, 6), -0.0, np.nan, np.inf, -np.inf]), shape
    )
    attributes = f"axis = {axis}, keepdims = {keep}, select_last_index = {last}"
    check(unary(f"{operator}<{attributes}>(x)"), {"x": x})


@FEW
@given(shape=SHAPES, upper=FLAGS, k=st.integers(-9, 9) | st.just(2**63 - 1), seed=SEEDS)
def test_triangles(shape, upper, k, seed):
    proto = model(f"(float[A, B, C] x, int64 k) => (y) {{ y = Trilu<upper = {upper}>(x, k) }}")
    x = normal(np.random.default_rng(seed), *shape)
    check(proto, {"x": np.where(x > 1, np.nan, x), "k": np.array(k)})


@pytest.mark.parametrize("opset", [9, 11])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_one_hot(opset, axis):
    proto = model(
        f"(int32[A, B] i) => (y) {{ y = OneHot<axis = {axis}>(i, depth, values) }}",
        opset,
        depth=3,
        values=np.float32([2, 5]),
    )
    check(proto, {"i": np.arange(-5, 5, dtype=np.int32).reshape(2, 5)})


@pytest.mark.parametrize(
    ("classes", "entry", "last_axis", "kernel"),
    [
        ([[[0, 1, 2]]], 7, 1, "gather"),
        ([0, 2, 1], 7, 1, "matmul"),
        ([0, 1, 2], np.inf, 1, "matmul"),
        ([0, 1, 2], 7, 3, "matmul"),
    ],
)
def test_a_product_with_one_hot_rows(classes, entry, last_axis, kernel):
    proto = model(
        f"""(int32[N, {last_axis}] i) => (y) {{
            same = Equal(i, classes)  hot = Cast<to = 1>(same)  y = MatMul(hot, table)
        }}""",
        classes=np.int32(classes),
        table=np.float32([[1, 2], [3, 4], [5, entry]]),
    )
    assert (
        check(proto, {"i": np.arange(-4, 8, dtype=np.int32).reshape(-1, last_axis)})[-1] == kernel
    )


@pytest.mark.parametrize(("like", "searches"), [("mask", 1), ("wider", 2)])
def test_an_expansion_that_changes_nothing_hides_no_twin(like, searches):
    proto = model(
        f"""(bool[N, 1] mask, bool[N, 2] wider) => (a, b) {{
            a = NonZero(mask)  s = Shape({like})  e = Expand(mask, s)  b = NonZero(e)
        }}"""
    )
    feeds = {"mask": np.array([[True], [False]]), "wider": np.ones((2, 2), bool)}
    assert check(proto, feeds, native=False).count("NonZero") == searches


@pytest.mark.parametrize("operator", ["ReduceLogSumExp", "ReduceLogSum"])
@pytest.mark.parametrize(("axes", "keep"), [([1], 0), ([0, 1], 1)])
def test_logarithms_of_sums(operator, axes, keep):
    proto = unary(f"{operator}<keepdims = {keep}>(x, axes)", 2, axes=axes)
    extremes = [[200, 201], [-300, -300], [-np.inf, -np.inf], [np.inf, 1], [np.nan, np.inf]]
    inputs = np.float32(extremes), np.float32([[1, 2, 3]]), np.ones((2, 0), np.float32)
    check(proto, *({"x": x} for x in inputs), tolerance=1e-6)


@FEW
@given(shape=SHAPES, repeats=st.lists(st.integers(0, 3), min_size=3, max_size=3), seed=SEEDS)
def test_tile(shape, repeats, seed):
    x = normal(np.random.default_rng(seed), *shape)
    check(unary("Tile(x, repeats)", repeats=repeats), {"x": x})


def test_a_tiling_beyond_any_memory_is_refused():
    proto = model("(float[4] x) => (y) { y = Tile(x, repeats) }", repeats=[2**62])
    with pytest.raises(errors.ResourceExhausted), checked_session(proto) as session:
        session.run(None, {"x": np.ones(4, np.float32)})


@pytest.mark.parametrize(
    "call",
    [
        "DepthToSpace<blocksize = 2>(x)",
        'DepthToSpace<blocksize = 3, mode = "CRD">(x)',
        "SpaceToDepth<blocksize = 3>(x)",
    ],
)
def test_block_shuffles(call):
    rng, proto = np.random.default_rng(0), unary(call, 4)
    check(proto, {"x": normal(rng, 2, 72, 6, 9)}, {"x": normal(rng, 1, 36, 3, 3)})
    with checked_session(proto) as session, pytest.raises(errors.Error, match="in blocks of"):
        session.run(None, {"x": normal(rng, 1, 7, 5, 5)})


def einsum(equation, *shapes):
    rng = np.random.default_rng(0)
    feeds = {f"x{i}": whole(rng, *shape) for i, shape in enumerate(shapes)}
    inputs = ", ".join(f"float[{','.join('?' * x.ndim)}] {name}" for name, x in feeds.items())
    call = f'Einsum<equation = "{equation}">({", ".join(feeds)})'
    return model(f"({inputs.replace('[]', '')}) => (y) {{ y = {call} }}"), feeds


@FEW
@given(
    terms=st.lists(st.lists(st.sampled_from("abcdE"), unique=True), min_size=1, max_size=3),
    lengths=st.lists(st.integers(1, 4), min_size=5, max_size=5),
    data=st.data(),
)
def test_random_equations(terms, lengths, data):
    labels = data.draw(st.permutations(sorted(set().union(*terms))))
    kept = data.draw(st.none() | st.integers(0, len(labels)))
    result = "" if kept is None else "->" + "".join(labels[:kept])
    shapes = [[lengths["abcdE".index(label)] for label in term] for term in terms]
    if equation := ",".join(map("".join, terms)) + result:
        check(*einsum(equation, *shapes))


@pytest.mark.parametrize(
    ("equation", "shapes", "kernel"),
    [
        ("...ik, ...jk", [(2, 1, 3, 4), (2, 5, 6, 4)], "matmul"),
        ("bhid,bhjd->bhij", [(2, 3, 0, 4), (2, 3, 6, 4)], "matmul"),
        ("ij,jk->ik", [(3, 1), (4, 5)], "matmul"),
        ("ii->i", [(3, 3)], "Einsum"),
    ],
)
def test_ellipses_broadcasts_and_diagonals(equation, shapes, kernel):
    assert kernel in check(*einsum(equation, *shapes), native=False)


@pytest.mark.parametrize(
    ("rank", "frame", "window", "onesided"), [(2, 20, "w", 1), (3, 7, "", 0), (3, 300, "w", 1)]
)
def test_short_time_transforms(rank, frame, window, onesided):
    rng = np.random.default_rng(0)
    proto = model(
        f"""(float[B, N{", 1" * (rank - 2)}] x) => (y) {{
            y = STFT<onesided = {onesided}>(x, step, {window}, frame)
        }}""",
        step=5,
        w=normal(rng, frame),
        frame=frame,
    )
    feeds = [{"x": normal(rng, *(2, length, 1)[:rank])} for length in (frame, 403)]
    assert ("STFT" in check(proto, *feeds, tolerance=1e-6, native=False)) == (frame == 300)


def test_a_negative_real_bin_lies_above_the_cut_of_the_phase():
    with checked_session(unary("STFT(x, step, , frame)", 2, step=5, frame=20)) as session:
        (spectra,) = session.run(None, {"x": normal(np.random.default_rng(0), 1, 200)})
    real, imaginary = spectra[0, :, [0, 10]].T
    np.testing.assert_array_equal(imaginary > 0, real < 0)
    assert np.all(np.abs(imaginary) < 1e-14 * np.abs(real))


@pytest.mark.parametrize(
    "call",
    [
        "LpNormalization<p = 1, axis = 1>(x)",
        "LpNormalization(x)",
        "LRN<size = 4, alpha = 0.5>(x)",
        "LRN<size = 15, beta = 0.5, bias = 2.0>(x)",
    ],
)
def test_norms(call):
    x = normal(np.random.default_rng(0), 2, 6, 19)
    x[0] = 0
    x[1, :2] *= np.float32([[1e30], [1e-30]]) if call.startswith("Lp") else 1
    check(unary(call), {"x": x}, tolerance=1e-6)


@pytest.mark.parametrize(("step", "native"), [(2.0, True), (0.1, False)])
def test_a_range_of_floats_has_a_kernel_if_it_is_exact(step, native):
    proto = model(
        """(float[N] x) => (y) {
            n = Size(x)  limit = Cast<to = 1>(n)  y = Range(first, limit, step)
        }""",
        first=3.0,
        step=step,
    )
    feeds = [{"x": np.zeros(count, np.float32)} for count in (0, 4, 1000)]
    assert (check(proto, *feeds, native=False) == ["arange"]) == native


@pytest.mark.parametrize(
    "call", ["r, i = TopK(x, k)", "r = ReverseSequence(x, lengths)", "r = RandomUniformLike(x)"]
)
def test_operators_without_a_kernel_bind_no_size(call):
    proto = model(f"(float[A, B] x) => (y) {{ {call}  y = Neg(r) }}", k=[2], lengths=[1, 2, 0])
    with checked_session(proto) as session:
        (y,) = session.run(None, {"x": np.ones((4, 3), np.float32)})
        assert y.shape == (4, 2 if "TopK" in call else 3)
        assert not any(getattr(step, "binds", ()) for step in session.plan)
