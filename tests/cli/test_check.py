import numpy as np
import pytest

import tenure
from benchmarks import models, quantised


def test_a_sound_model_passes(cli, adder):
    outcome = cli("check", adder, "--dim", "n=3")
    assert outcome.status == 0
    assert outcome.out.startswith("passed: 2 values compared")


def test_a_nan_is_traced_to_its_node(cli, save):
    model = save("(float[2] x) => (float[2] y) { [root] a = Sqrt(x)  y = Neg(a) }")
    np.save("x.npy", [1, -1])
    outcome = cli("check", model, "--input", "x.npy")
    assert outcome.status == 1
    assert outcome.out.startswith("node 'root' (Sqrt) is the first that yields NaN, in 'a'\nfailed")


@pytest.mark.full
def test_the_outputs_are_compared_with_onnxruntime(cli, adder):
    outcome = cli("check", adder, "--dim", "n=3", "--against", "onnxruntime")
    assert outcome.status == 0
    assert outcome.out.startswith("the other engine's outputs differ from Tenure's by 0\npassed")


@pytest.mark.full
def test_quantised_minilm_passes():
    with tenure.InferenceSession(quantised.minilm()) as session:
        report = tenure.check(session, models.tokens(2, 48))
    assert (report.passed, report.findings) == (True, ())
