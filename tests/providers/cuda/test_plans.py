"""What runs where, and what is copied."""

import numpy as np
import pytest

import tenure
from tenure import backend
from tests.ops.oracle import evaluate
from tests.support import CPU, CUDA, REFERENCE, assert_close, model

pytestmark = pytest.mark.usefixtures("torch_device")

IN, COMPUTE, OUT = "Copy to GPU:0", "Compute on GPU:0", "Copy from GPU:0"
SQUARE = {"x": np.float32([[1, 2], [3, 5]])}


def steps_of(proto, feeds=SQUARE):
    with tenure.InferenceSession(proto, providers=[CUDA]) as session:
        assert_close(session.run(None, feeds), evaluate(proto, feeds), 1e-6)
        return [
            (step.action if step.provider == CUDA else step.provider, *step.nodes)
            for step in session.plan
        ]


def test_copies_stand_around_what_the_gpu_leaves():
    proto = model("(float[N, N] x) => (y) { a = Neg(x)  d = Det(a)  b = Exp(x)  y = Mul(b, d) }")
    assert steps_of(proto) == [
        (IN, "a"),
        (COMPUTE, "a", "b"),
        (OUT, "a"),
        (REFERENCE, "d"),
        (IN, "d"),
        (COMPUTE, "y"),
    ]


def test_the_cpu_provider_takes_what_it_can_and_the_plan_says_why():
    proto = model("(float[N, N] x) => (y, z) { y = Neg(x)  z = Sign(y) }")
    with tenure.InferenceSession(proto, providers=[(CUDA, {"device_id": 0})]) as session:
        assert session.get_providers() == [CUDA, CPU]
        *_, compute, _, last = session.plan
        assert compute.device == "/job:localhost/replica:0/task:0/device:GPU:0"
        assert (last.provider, last.reason) == (CPU, "the GPU has no kernel for this operator")


def test_the_plan_names_the_outputs_that_are_copied_at_the_end():
    with tenure.InferenceSession(model("(float[N] x) => (y) { y = Neg(x) }"), None, [CUDA]) as s:
        assert "'y' is copied from GPU:0, unless it is bound there" in str(s.plan)


def test_arithmetic_on_shapes_stays_on_the_host():
    proto = model(
        """(float[N, M] x) => (y) {
            s = Shape(x)  f = Cast<to = 1>(s)  r = Sqrt(f)  c = Ceil(r)  i = Cast<to = 7>(c)
            y = Tile(x, i)
        }"""
    )
    assert {provider for provider, *_ in steps_of(proto)} == {CPU, REFERENCE}


def test_a_long_region_is_cut_into_steps_between_which_a_deadline_is_seen(monkeypatch):
    from tenure.providers.cuda.claims import MAX_NODES
    from tenure.providers.cuda.script import Interpreter

    body = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(3 * MAX_NODES))
    proto = model(f"(float[N] v0) => (v{3 * MAX_NODES}) {{ {body} }}")
    options, calls, call = tenure.RunOptions(), [], Interpreter.__call__

    def stopping(self, inputs):
        calls.append(self)
        options.terminate = True
        return call(self, inputs)

    with tenure.InferenceSession(proto, providers=[CUDA]) as session:
        assert [step.action for step in session.plan] == [IN, *[COMPUTE] * 3]
        monkeypatch.setattr(Interpreter, "__call__", stopping)
        with pytest.raises(tenure.errors.Cancelled):
            session.run(None, {"v0": [1.0]}, options)
    assert len(calls) == 1


def test_the_callers_autocast_does_not_reach_a_run(torch_device):
    import torch

    proto = model("(float[2, 2] x) => (y) { y = MatMul(x, x) }")
    with torch.autocast(torch_device, torch.bfloat16):
        steps_of(proto, {"x": SQUARE["x"] + 2**-9})


def test_the_backend_takes_the_device_cuda():
    prepared = backend.prepare(model("(float[N] x) => (y) { y = Neg(x) }"), "CUDA:0")
    with prepared.session as session:
        assert {step.provider for step in session.plan} == {CUDA}
        assert prepared.run(np.float32([1]))[0].tolist() == [-1]
