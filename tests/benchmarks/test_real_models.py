"""The benchmark models, against the plain interpreter and against onnxruntime."""

import onnx
import pytest

import tenure
from benchmarks import models, quantised
from tests.ops.oracle import evaluate


def assert_native_and_right(path, feed_sets, oracle):
    with tenure.InferenceSession(path) as session:
        assert {step.provider for step in session.plan} == {"CPUExecutionProvider"}
        for feeds in feed_sets:
            assert tenure.difference(session.run(None, feeds), oracle(feeds)) <= 1e-4


def test_minilm_matches_the_plain_interpreter():
    path = models.minilm()
    model = onnx.load(path)
    feed_sets = [models.tokens(1, 1), models.tokens(3, 21)]
    assert_native_and_right(path, feed_sets, lambda feeds: evaluate(model, feeds))


@pytest.mark.full
def test_minilm_matches_onnxruntime(on_onnxruntime):
    path = models.minilm()
    feed_sets = [models.tokens(*shape) for shape in [(1, 16), (1, 128), (16, 128), (2, 509)]]
    assert_native_and_right(path, feed_sets, on_onnxruntime(path))


@pytest.mark.full
@pytest.mark.parametrize("model", [models.resnet50, models.dinov2])
@pytest.mark.parametrize("batches", [[1], [1, 3]], ids=["static", "dynamic"])
def test_vision_models_match_onnxruntime(on_onnxruntime, model, batches):
    path = model(dynamic_batch=len(batches) > 1)
    assert_native_and_right(path, map(models.images, batches), on_onnxruntime(path))


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "original", "feeds"),
    [
        (quantised.minilm, models.minilm, models.tokens(4, 128)),
        (quantised.resnet50, models.resnet50, models.images(1)),
        (quantised.distilgpt2, models.distilgpt2, models.continuation(40, 9)),
    ],
    ids=["minilm", "resnet-50", "distilgpt2"],
)
def test_quantised_models_lose_as_little_as_on_onnxruntime(on_onnxruntime, model, original, feeds):
    with tenure.InferenceSession(model()) as session:
        assert {step.provider for step in session.plan} == {"CPUExecutionProvider"}
        ours, theirs = session.run(None, feeds), on_onnxruntime(model())(feeds)
    assert quantised.loss_ratio(original, feeds, ours, theirs) <= 1.1
