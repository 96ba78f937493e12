"""A model's own multi-device annotations: what is rejected, and where the rest puts things."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings

import tenure
from tenure import errors
from tenure.plan.recipes import Derived, WeightPart
from tenure.runtime import actions
from tests.graph.judging import judge
from tests.graph.random_graphs import random_case
from tests.ops.oracle import evaluate, run_node
from tests.planner.networks import perceptron, random_network, split, tokens, transformer
from tests.support import REFERENCE, SEEDS, assert_close, function, model, whole, with_functions

SQUARE = np.float32([[1, 2], [3, 4]])


def spec(tensor, devices, axes=(), groups=()):
    """`axes` has pairs of an axis and its numbers of shards."""
    dims = [
        onnx.ShardedDimProto(axis=axis, simple_sharding=[{"num_shards": n} for n in counts])
        for axis, *counts in axes
    ]
    entries = [{"key": key, "value": value} for key, value in dict(groups).items()]
    return onnx.ShardingSpecProto(
        tensor_name=tensor, device=devices, sharded_dim=dims, index_to_device_group_map=entries
    )


def annotated(proto, count, **hints):
    """By each node's first output: a stage, specs, or both."""
    proto.ir_version = 11
    proto.configuration.add(name="mesh", num_devices=count)
    for node in (node for node in proto.graph.node if node.output[0] in hints):
        given = hints[node.output[0]]
        given = given if isinstance(given, list) else [given]
        node.device_configurations.add(
            configuration_id="mesh",
            pipeline_stage=next((hint for hint in given if isinstance(hint, int)), None),
            sharding_spec=[hint for hint in given if not isinstance(hint, int)],
        )
    return proto


def where(session, action):
    return "".join(step.device[-1] for step in session.plan if step.action == action)


def check(proto, count, feeds, **keywords):
    with split(proto, None, count, checked=True, **keywords) as session:
        assert_close(session.run(None, feeds), evaluate(proto, feeds), 1e-5)
        return session


@pytest.mark.parametrize(
    ("x", "sharding", "expected"),
    [
        (SQUARE, ([0, 1], [(0, 2)]), [[[1, 2]], [[3, 4]]]),
        (SQUARE, ([0, 1], [(1, 2)]), [[[1], [3]], [[2], [4]]]),
        (SQUARE, ([0, 1, 2, 3], [(0, 2), (1, 2)]), [[[1]], [[2]], [[3]], [[4]]]),
        (SQUARE, ([0, 1, 2, 3], [(-1, 2), (0, 2)]), [[[1]], [[3]], [[2]], [[4]]]),
        (SQUARE, ([-1], [], {-1: [0, 1]}), [SQUARE.tolist()] * 2),
        (SQUARE, ([-1, -2], [(0, 2)], {-1: [0, 1], -2: [2, 3]}), [[[1, 2]]] * 2 + [[[3, 4]]] * 2),
        (
            np.float32([[1], [2], [3], [4], [5]]),
            ([2, 0, 1], [(0, 3)]),
            [[[3], [4]], [[5]], [[1], [2]]],
        ),
    ],
)
def test_which_shard_each_device_gets(x, sharding, expected, monkeypatch):
    """Every device has a node that reads the sines, so that no copy of a shard is needless."""
    count, seen, run = len(expected), {}, actions.call

    def spy(step, work, phase, frame, *state):
        if step.action == "Sin":
            seen[int(step.device[-1])] = frame.read(step.inputs[0]).tolist()
        run(step, work, phase, frame, *state)

    monkeypatch.setattr(actions, "call", spy)
    names = [f"y{device}" for device in range(count)]
    body = " ".join(f"{name} = Mul(s, k{name})" for name in names)
    factors = {f"k{name}": float(number + 2) for number, name in enumerate(names)}
    proto = model(f"(float[N, M] x) => ({', '.join(names)}) {{ s = Sin(x) {body} }}", **factors)
    stages = {name: device for device, name in enumerate(names)}
    check(
        annotated(proto, count, s=spec("x", *sharding), **stages),
        count,
        {"x": x},
        providers=[REFERENCE],
    )
    assert seen == dict(enumerate(expected))


ROWS = {"devices": [0, 1], "axes": [(0, 2)]}


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (-1, "its pipeline stage is -1"),
        (spec("other", **ROWS), "'other' is not among its inputs and outputs"),
        (spec("t", [0, 1], [(2, 2)]), r"axes \[2\] of 't', which has rank 2"),
        (spec("t", [0, 1], [(-3, 2)]), r"axes \[-3\]"),
        (spec("t", [0, 1, 0, 1], [(0, 2), (0, 2)]), "twice"),
        (spec("t", [0, 1, 0, 1], [(0, 2), (-2, 2)]), "twice"),
        (spec("t", [], [(0, 0)]), r"num_shards is \[0\]"),
        (spec("t", [0], [(0,)]), r"num_shards is \[\]"),
        (spec("t", [0, 2], [(0, 2)]), r"on devices \[2\], but there are 2"),
        (spec("t", [-1]), r"on devices \[-1\]"),
        (spec("t", [-1], [], {-1: [0, 5]}), r"on devices \[0, 5\]"),
        (spec("t", [-1], [], {-1: []}), r"on devices \[\]"),
        (spec("t", [0], [(0, 2)]), "2 shards, but 1 entries"),
        (spec("t", [0, 1]), "1 shards, but 2 entries"),
        ([spec("t", **ROWS)] * 2, "two sharding specs"),
    ],
)
def test_rejected_even_on_one_device(hint, cause):
    proto = annotated(model("(float[N, 4] x) => (y) { t = Neg(x)  y = Relu(t) }"), 2, y=hint)
    with pytest.raises(errors.InvalidGraph, match=f"node 'y' .Relu. has an invalid.*{cause}"):
        tenure.InferenceSession(proto)


@pytest.mark.parametrize(
    ("configurations", "cause"),
    [
        ([{"name": "other", "num_devices": 2}], "the configuration 'mesh' is not among"),
        ([{"name": "mesh", "num_devices": 2}] * 2, "a name of its own"),
        ([{"num_devices": 2}], "a name of its own"),
        ([{"name": "mesh"}], "num_devices=0"),
        ([{"name": "mesh", "num_devices": 2, "device": ["a"]}], r"names \['a'\]"),
    ],
)
def test_rejected_configurations(configurations, cause):
    proto = annotated(perceptron(1), 2, w0=0)
    del proto.configuration[:]
    proto.configuration.extend(onnx.DeviceConfigurationProto(**each) for each in configurations)
    with pytest.raises(errors.InvalidGraph, match=cause):
        tenure.InferenceSession(proto)


def test_nodes_in_functions_are_checked():
    inner = function("f(a) => (b) { b = Neg(a) }")
    inner.node[0].device_configurations.add(configuration_id="none")
    proto = with_functions(model("(float[2] x) => (y) { y = local.f(x) }"), inner)
    with pytest.raises(errors.InvalidGraph, match="'none' is not among"):
        tenure.InferenceSession(proto)


def binary(operator, first, second):
    return model(f"(float[{first}] a, float[{second}] b) => (y) {{ y = {operator}(a, b) }}")


@pytest.mark.parametrize(
    ("proto", "a", "b", "cause"),
    [
        (binary("Add", "4, 4", "4, 4"), ([0, 1], [(0, 2)]), ([0, 1], [(1, 2)]), "alike"),
        (binary("Add", "4, 4", "4, 4"), ([0, 1], [(0, 2)]), ([1, 0], [(0, 2)]), "no device"),
        (binary("Add", "4, 1", "1, 4"), ([0, 1], [(0, 2)]), ([0, 1], [(1, 2)]), "no device"),
        (binary("Add", "4, 1", "1, 4"), ([0, 1], [(1, 2)]), ([0, 1], [(1, 2)]), "alike|length 1"),
        (binary("Add", "1, 4", "1, 4"), ([0, 1], [(0, 2)]), ([0, 1], [(0, 2)]), "length 1"),
        (binary("MatMul", "4, 6", "6, 4"), ([0, 1], [(1, 2)]), ([0, 1, 2], [(0, 3)]), "alike"),
    ],
)
def test_inputs_that_do_not_suit_each_other(proto, a, b, cause):
    with pytest.raises(errors.InvalidGraph, match=cause):
        split(annotated(proto, 3, y=[spec("a", *a), spec("b", *b)]), None, 3)


def test_an_output_shard_lives_where_both_input_shards_do():
    a = spec("a", [-1, -2], [(0, 2)], {-1: [0, 1], -2: [2, 3]})
    b = spec("b", [-1, -2], [(1, 2)], {-1: [0, 2], -2: [1, 3]})
    rng = np.random.default_rng(0)
    feeds = {"a": whole(rng, 5, 1), "b": whole(rng, 1, 3)}
    proto = annotated(binary("Sub", "N, 1", "1, M"), 4, y=[a, b])
    assert where(check(proto, 4, feeds, providers=[REFERENCE]), "Sub") == "0123"


@pytest.mark.parametrize(
    ("operator", "axis", "joined_by"),
    [("Sum", 0, "all_reduce"), ("Sum", 1, "Concat"), ("Max", 0, "Max"), ("Prod", 0, "Mul")],
)
@pytest.mark.parametrize("rows", [5, 1])
def test_reductions(operator, axis, joined_by, rows):
    proto = model(
        f"(float[N, 3] x) => (y) {{ n = Neg(x)  y = Reduce{operator}(n, axes) }}", axes=[axis]
    )
    feeds = {"x": whole(np.random.default_rng(0), rows, 3)}
    session = check(annotated(proto, 2, n=spec("x", **ROWS)), 2, feeds, providers=[REFERENCE])
    assert where(session, f"Reduce{operator}") == "01"
    assert where(session, joined_by)
    check(proto, 2, feeds)


def weight_parts(partition):
    recipes, parts = partition.recipes, {}
    for recipe in recipes:
        recipes += filter(None, recipe.inputs) if isinstance(recipe, Derived) else ()
        if isinstance(recipe, WeightPart):
            parts[recipe.name] = recipe.starts, recipe.shape
    return parts


@pytest.mark.parametrize("way", [None, "tensor", "auto"])
def test_specs_follow_a_gemm_that_is_rewritten_and_its_weights_that_are_folded(way):
    rng = np.random.default_rng(0)
    proto = model(
        """(float[N, 4] x) => (y) {
            h = Gemm<transB = 1, alpha = 2.0>(x, up, bias)  r = Relu(h)
            y = Gemm<transB = 1>(r, down)
        }""",
        up=whole(rng, 7, 4),
        bias=whole(rng, 7),
        down=whole(rng, 4, 7),
    )
    annotated(proto, 2, h=spec("up", [1, 0], [(0, 2)]), y=spec("down", [1, 0], [(1, 2)]))
    feeds = {"x": whole(rng, 3, 4)}
    with split(proto, way) as session:
        assert_close(session.run(None, feeds), evaluate(proto, feeds))
        assert (where(session, "all_reduce"), where(session, "Send")) == ("01", "")
        assert weight_parts(session.plan.partitions[0]) == {
            "up": ((4, 0), (3, 4)),
            "bias": ((4,), (3,)),
            "down": ((0, 4), (4, 3)),
        }


def test_specs_follow_projections_that_are_merged_and_attention_that_is_fused():
    columns = {f"p{x}0": spec(f"w{x}0", [0, 1], [(1, 2)]) for x in "qkv"}
    session = check(annotated(transformer(layers=1), 2, **columns), 2, tokens(2, 5))
    assert (where(session, "attention"), where(session, "all_reduce")) == ("01", "01")


def test_a_sharding_that_an_operator_cannot_follow_is_gathered():
    proto = model("(float[N, 4] x) => (y) { n = Neg(x)  y = Softmax(n) }")
    annotated(proto, 2, n=spec("n", [0, 1], [(1, 2)]), y=spec("n", [1, 0], [(1, 2)]))
    session = check(proto, 2, {"x": whole(np.random.default_rng(0), 3, 4)}, providers=[REFERENCE])
    assert (where(session, "Neg"), len(where(session, "Softmax"))) == ("01", 1)


def test_a_spec_is_skipped_for_sizes_that_give_its_tensor_another_rank():
    proto = model("(float[N, 4] x) => (y) { s = Squeeze(x)  y = Neg(s) }")
    annotated(proto, 2, y=spec("s", [0, 1], [(1, 2)]))
    check(proto, 2, {"x": whole(np.random.default_rng(0), 1, 4)})


def test_stages_and_what_they_leave_unsaid():
    proto = annotated(perceptron(3), 3, w0=2, w1=0, w2=1)
    feeds = {"v0": whole(np.random.default_rng(0), 9, 16)}
    session = check(proto, 3, feeds)
    products = {step.nodes[0]: step.device[-1] for step in session.plan if step.action == "matmul"}
    assert products == {"w0": "2", "v1": "2", "w1": "0", "v2": "0", "w2": "1", "v3": "1"}
    assert where(check(proto, 2, feeds), "matmul") == "000000"  # there are too few devices
    with split(proto, "data", 3) as replicas:
        assert len(where(replicas, "matmul")) == 18


def test_stages_beside_shards():
    proto = annotated(perceptron(2), 3, w0=[0, spec("up0", [0, 1], [(1, 2)])], w1=2)
    session = check(proto, 3, {"v0": whole(np.random.default_rng(0), 9, 16)})
    assert (where(session, "matmul"), where(session, "all_reduce")) == ("001122", "01")


@settings(max_examples=settings().max_examples // 2)
@given(seed=SEEDS)
def test_random_annotations_never_change_results(seed):
    rng, hints = np.random.default_rng(seed), {}
    proto, runs = (random_network if seed % 2 else random_case)(seed)
    values = {weight.name: onnx.numpy_helper.to_array(weight) for weight in proto.graph.initializer}
    values |= runs[0]
    for node in proto.graph.node:
        results = run_node(node, values, {"": proto.opset_import[0].version})
        values.update(zip(node.output, results, strict=True))
    for node in (node for node in proto.graph.node if rng.random() < 0.5):
        tensor = str(rng.choice([name for name in (*node.input, *node.output) if name]))
        axes = rng.permutation(values[tensor].ndim if isinstance(values[tensor], np.ndarray) else 0)
        counts = [(int(axis), int(rng.integers(1, 4))) for axis in axes[: rng.integers(3)]]
        devices = rng.integers(-1, 3, int(np.prod([n for _, n in counts]))).tolist()
        sharded = spec(tensor, devices, counts, {-1: [2, 0]})
        hints[node.output[0]] = sharded if rng.random() < 0.8 else int(rng.integers(3))
    try:
        session = split(annotated(proto, 3, **hints), None, 3, checked=True)
    except errors.InvalidGraph as error:
        assert "invalid device annotation" in str(error)  # noqa: PT017
    else:
        judge(session, proto, runs[:1] + runs[-3:])
