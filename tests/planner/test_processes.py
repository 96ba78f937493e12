"""Planning as workers do it: each for its own device and CPU, and from its own weights alone."""

from dataclasses import replace

import numpy as np
import pytest

import tenure
from tenure.core.cancellation import Cancellation
from tenure.core.ownership import Owner
from tenure.frontends.onnx.load import load
from tenure.plan.source import PlanRequest
from tenure.plan.splits import WILL_NOT_PAY, Link, Split
from tenure.plan.steps import Plan
from tenure.planner.stages import build_plan
from tenure.providers.cpu import CpuProvider
from tenure.providers.reference import ReferenceProvider
from tenure.runtime.constant_store import ConstantStore
from tenure.runtime.executor import Executor
from tenure.runtime.frame import Limits
from tenure.runtime.idle_frames import IdleFrames
from tests.ops.oracle import evaluate
from tests.planner.networks import perceptron, tokens, transformer
from tests.support import assert_close, model, whole


class Watched:
    """A weight that records which of its elements are read."""

    def __init__(self, array):
        self.array, self.dtype, self.shape = array, array.dtype, array.shape
        self.read = np.zeros(array.shape, bool)

    def __array__(self, dtype=None, copy=None):
        return self[...]

    def __getitem__(self, box):
        self.read[box] = True
        return self.array[box]


def plan_of(source, devices, split, only=None, providers=()):
    request, providers = PlanRequest((source.outputs[0].name,)), [*providers, ReferenceProvider({})]
    return build_plan(
        source, request, {}, providers, devices, optimise=True, split=split, only=only
    )


@pytest.mark.parametrize("way", ["tensor", "pipeline"])
def test_a_device_reads_little_more_than_its_half_of_the_weights(way):
    source = load(transformer(layers=4))
    for device in "ab":
        weights = {name: Watched(array) for name, array in source.weights.items()}
        plan = plan_of(replace(source, weights=weights), "ab", Split(way), device)
        assert [partition.device for partition in plan.partitions] == [device]
        ConstantStore(weights).fetch(plan.partitions[0].recipes)
        assert np.concatenate([w.read.reshape(-1) for w in weights.values()]).mean() < 0.6


def convolutions():
    rng = np.random.default_rng(0)
    proto = model(
        "(float[N, 3, 6, 5] x) => (y) { a = Conv(x, u)  b = Conv(a, v)  y = Conv(b, v) }",
        u=whole(rng, 8, 3, 2, 2),
        v=whole(rng, 8, 8, 1, 1),
    )
    return proto, {"x": whole(rng, 3, 3, 6, 5)}


@pytest.mark.parametrize("way", ["tensor", "pipeline", "data"])
@pytest.mark.parametrize(
    ("proto", "feeds"), [convolutions(), (transformer(layers=1), tokens(3, 4))]
)
def test_partitions_fit_together_though_their_layouts_differ(way, proto, feeds):
    source, owner = load(proto), Owner("the test")
    with tenure.Context(2) as context:
        names = [device.name for device in context.devices]
        plans = [
            plan_of(source, names, Split(way), name, [CpuProvider({"vector_unit": unit})])
            for name, unit in zip(names, ["sse", "avx2"], strict=True)
        ]
        plan = Plan.joined(plans)
        executor = Executor(plan, context.devices, Limits(1), None, owner, {}, IdleFrames())
        constants = executor.constants(ConstantStore(source.weights))
        results = executor.run(constants, feeds, ["y"], Cancellation(), None)
        owner.close()
    assert_close(results, evaluate(proto, feeds), 1e-5)


def fixed_rows(proto, rows):
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_value = rows
    return proto


NEAR, FAR = Link(20e-6, 5e9), Link(5e-3, 1e8)


@pytest.mark.parametrize(
    ("rows", "link", "limit", "way"),
    [
        (None, NEAR, None, "data"),
        (None, FAR, None, None),
        (256, NEAR, None, "tensor"),
        (256, FAR, None, None),
        (256, NEAR, 6 << 20, "tensor"),
        (256, FAR, 6 << 20, "pipeline"),
    ],
)
def test_what_auto_chooses(rows, link, limit, way):
    proto = perceptron(4, 256, 1024)  # 8 MiB
    source = load(fixed_rows(proto, rows) if rows else proto)
    plan = plan_of(source, "ab", Split("auto", (limit, limit), link))
    assert (plan.way, len(plan.partitions)) == (way, 2 if way else 1)
    assert plan.notes[-1].startswith(WILL_NOT_PAY) == (way is None)
