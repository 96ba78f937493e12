"""Seeded nodes: their spellings against their references, and both against onnxruntime."""

import numpy as np
import pytest

from tests.ops.ml.nodes import GENERATORS
from tests.ops.oracle import evaluate
from tests.support import CPU, checked_session

each_generator = pytest.mark.parametrize("generate", GENERATORS, ids=lambda g: g.__name__)


def assert_alike(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * scale, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


@each_generator
@pytest.mark.parametrize("seed", range(3))
def test_spelling_matches_reference(generate, seed):
    model, feeds = generate(np.random.default_rng(seed))
    with checked_session(model) as session:
        assert_alike(session.run(None, feeds), evaluate(model, feeds))
        assert CPU in {step.provider for step in session.plan}
        assert model.graph.node[0].op_type not in {step.action for step in session.plan}


@pytest.mark.full
@each_generator
def test_matches_onnxruntime(generate):
    import onnxruntime

    for seed in range(150):
        model, feeds = generate(np.random.default_rng(seed))
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
        assert_alike(evaluate(model, feeds), expected)
        if seed < 20:
            with checked_session(model) as session:
                assert_alike(session.run(None, feeds), expected)
