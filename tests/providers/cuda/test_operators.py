"""The provider's answers: ONNX's node cases, random graphs, and what it fuses."""

from unittest import mock

import ml_dtypes
import numpy as np
import pytest

import tenure
from tenure.runtime.plan import DeviceStep
from tests.api.test_node_cases import INCLUDED, with_integers_as_weights
from tests.graph.judging import judge
from tests.graph.near_misses import near_miss
from tests.graph.random_graphs import random_case
from tests.ops.cases import assert_matches
from tests.ops.oracle import evaluate
from tests.support import CUDA, REFERENCE, assert_close, model, normal

pytestmark = pytest.mark.usefixtures("torch_device")

SEEDS = 150
NARROW = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


# The simplified graph keeps these only in the narrow types, or for sizes that are not fed.
NARROW_CASES = {
    "Gemm": "t = Flatten(x)  y = Gemm<transB = 1, alpha = 0.5>(t, t)",
    "LayerNormalization": "y = LayerNormalization(x, row, row)",
    "RMSNormalization": "y = RMSNormalization<axis = 1>(x, row)",
    "InstanceNormalization": "y = InstanceNormalization(x, each, each)",
    "GroupNormalization": "y = GroupNormalization<num_groups = 2>(x, each, each)",
    "BatchNormalization": "v = Abs(each)  y = BatchNormalization(x, each, each, each, v)",
    "Conv": "y = Conv<pads = [2, 1], strides = [2]>(x, filters, each)",
    "AveragePool": "y = AveragePool<kernel_shape = [3], pads = [1, 1]>(x)",
    "CumSum": "y = CumSum<exclusive = 1, reverse = 1>(x, one)",
    "Range": """s = Shape(x)  n = Gather(s, one)  m = Size(x)  r = Range(n, m, one)
        c = CastLike(r, x)  t = ReduceMax(x)  y = Mul(c, t)""",
    "Gelu": "s = Div(x, root2)  e = Erf(s)  g = Add(e, unit)  p = Mul(x, g)  y = Mul(p, half)",
    "tenure::Normalize": """q = Mul(x, x)  v = ReduceMean(q, last)  w = Add(v, half)  r = Sqrt(w)
        y = Div(x, r)""",
    "Softmax": "y = Softmax<axis = 1>(x)",
    "tenure::Attention": """k = Transpose<perm = [0, 2, 1]>(x)  s = MatMul(x, k)  w = Softmax(s)
        y = MatMul(w, x)""",
}


def on_gpu(proto):
    """The reference takes the rest, since it compiles nothing."""
    return tenure.InferenceSession(proto, providers=[CUDA, REFERENCE], enable_fallback=False)


def operations(session):
    steps = (step for step in session.plan if isinstance(step, DeviceStep))
    return [each.operation for step in steps for each in step.payload.instructions]


def test_every_node_case_passes_and_every_operation_has_a_case(subtests):
    from tenure.providers.cuda.operations import OPERATIONS

    ran = set(NARROW_CASES)
    for case in INCLUDED:
        feeds, expected = case.data_sets[0]
        with subtests.test(case.name), on_gpu(with_integers_as_weights(case)) as session:
            if claimed := operations(session):
                needed = {value.name: feeds[value.name] for value in session.get_inputs()}
                assert_matches(case, session.run(None, needed), expected)
                ran.update(claimed)
    assert ran == OPERATIONS.keys()


@pytest.mark.parametrize("name", NARROW_CASES)
@pytest.mark.parametrize("type_", NARROW)
def test_narrow_floats_are_computed_as_they_are(name, type_):
    rng, dtype = np.random.default_rng(0), NARROW[type_]
    arrays = {"row": normal(rng, 8), "each": normal(rng, 4), "filters": normal(rng, 4, 4, 3)}
    arrays = {key: array.astype(dtype) for key, array in arrays.items()}
    arrays |= {"root2": np.array(2**0.5), "unit": np.array(1), "half": np.array(0.5)}
    x = normal(rng, 3, 4, 8).astype(dtype)

    def build(type_, dtype):
        weights = {key: array.astype(dtype) for key, array in arrays.items()}
        text = f"({type_}[N, 4, 8] x) => (y) {{ {NARROW_CASES[name]} }}"
        return model(text, 23, one=1, last=[-1], **weights)

    with on_gpu(build(type_, dtype)) as session:
        assert name in operations(session)
        assert {step.provider for step in session.plan} == {CUDA}
        (y,) = session.run(None, {"x": x})
    assert y.dtype == dtype
    expected = evaluate(build("float", np.float32), {"x": x.astype(np.float32)})
    assert_close([y.astype(np.float32)], expected, 2 * float(ml_dtypes.finfo(dtype).eps))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("p = MatMul(x, w)  y = Add(row, p)", ["MatMul"]),
        ("p = MatMul(x, w)  y = Add(p, x)", ["MatMul", "Add"]),
        ("p = MatMul(x, w)  a = Add(p, row)  y = Mul(a, p)", ["MatMul", "Add", "Mul"]),
        (
            "p = MatMul(x, w)  r = ReduceMax<keepdims = 0>(x, lead)  y = Add(p, r)",
            ["ReduceMax", "MatMul"],
        ),
        ("y = Conv(x, filters, each)", ["Conv"]),
        ("y = LayerNormalization(x, row, row)", ["tenure::Normalize"]),
        ("n = RMSNormalization(x, row)  y = Add(n, row)", ["tenure::Normalize"]),
        ("y = LayerNormalization<axis = 1>(x, row)", ["tenure::Normalize", "Mul"]),
    ],
)
def test_a_kernel_takes_the_bias_and_the_gain_that_follow_it(body, expected):
    rng = np.random.default_rng(0)
    shapes = {"w": (8, 8), "row": (8,), "each": (4,), "filters": (4, 4, 3)}
    weights = {name: normal(rng, *shape) for name, shape in shapes.items()}
    proto = model(f"(float[N, 4, 8] x) => (y) {{ {body} }}", 23, lead=[0, 1], **weights)
    feeds = {"x": normal(rng, 3, 4, 8)}
    with on_gpu(proto) as session:
        assert operations(session) == expected
        assert_close(session.run(None, feeds), evaluate(proto, feeds), 1e-6)


@pytest.mark.parametrize(("hidden", "is_fused"), [(0, True), (2, True), (5, False)])
def test_attention_is_fused_unless_a_query_sees_no_key(monkeypatch, hidden, is_fused):
    from torch.nn import functional

    fused = mock.Mock(wraps=functional.scaled_dot_product_attention)
    monkeypatch.setattr(functional, "scaled_dot_product_attention", fused)
    proto = model(
        """(float[N, 2, 5, 4] x, float[5] mask) => (y) {
            k = Transpose<perm = [0, 1, 3, 2]>(x)  s = MatMul(x, k)  m = Add(s, mask)
            w = Softmax(m)  y = MatMul(w, x)
        }"""
    )
    mask = np.where(np.arange(5) < hidden, -np.inf, 0).astype(np.float32)
    feeds = {"x": normal(np.random.default_rng(0), 3, 2, 5, 4), "mask": mask}
    with on_gpu(proto) as session:
        assert_close(session.run(None, feeds), evaluate(proto, feeds), 1e-6)
    assert fused.called == is_fused


def test_a_score_that_where_hides_is_never_seen():
    proto = model(
        """(float[3, 4] q, float[4, 2] k, float[2, 4] v) => (y) {
            s = MatMul(q, k)  l = Where(seen, s, filler)  w = Softmax(l)  y = MatMul(w, v)
        }""",
        seen=np.array([True, False]),
        filler=-1.0,
    )
    rng = np.random.default_rng(0)
    feeds = {"q": normal(rng, 3, 4), "k": normal(rng, 4, 2), "v": normal(rng, 2, 4)}
    feeds["k"][0, 1] = np.nan
    with on_gpu(proto) as session:
        assert operations(session) == ["tenure::Attention"]
        assert_close(session.run(None, feeds), evaluate(proto, feeds), 1e-6)


@pytest.mark.parametrize("generate", [random_case, near_miss])
def test_generated_graphs(generate, subtests):
    compared = 0
    for seed in range(SEEDS):
        with subtests.test(seed=seed):
            proto, runs = generate(seed)
            session = on_gpu(proto)
            compared += bool(operations(session)) * judge(session, proto, runs)
    assert compared > SEEDS
