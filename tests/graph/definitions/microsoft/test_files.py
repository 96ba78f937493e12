"""Whole files from onnxruntime's offline tools."""

from functools import partial

import numpy as np
import onnx
import pytest

import tenure
from benchmarks import models
from tests.graph.definitions.microsoft import files
from tests.support import CPU, actions, normal

pytestmark = pytest.mark.full

TOKENS = models.tokens(3, 21)
IMAGES = {"image": normal(np.random.default_rng(1), 16, 3, 32, 32)}
TRANSFORMER = "Attention EmbedLayerNormalization SkipLayerNormalization BiasGelu"
ON_NUMPY = {"DynamicQuantizeLinear", "GatherBlockQuantized"}  # which have no kernels


def row(name, source, tool, operators, tolerance=None, /, **options):
    """With no tolerance, activations are rounded, and the smallest change moves the result."""
    return pytest.param(source, partial(tool, **options), operators.split(), tolerance, id=name)


static_minilm = partial(files.static, feeds=models.tokens(2, 32))
static_cnn = partial(files.static, feeds=IMAGES)
ROWS = [
    row("optimised", "minilm", files.optimised, TRANSFORMER, 1e-5),
    row("float16", "minilm", files.optimised, TRANSFORMER, 2e-3, float16=True),
    row("dynamic", "minilm", files.dynamic, "DynamicQuantizeLinear MatMulInteger"),
    row("dynamic CNN", "cnn", files.dynamic, "ConvInteger", weights="QUInt8"),
    row("both", "minilm", files.optimised_and_dynamic, "QAttention QEmbedLayerNormalization"),
    row("QDQ", "minilm", static_minilm, "QuantizeLinear", form="QDQ"),
    row("QDQ CNN", "cnn", static_cnn, "QuantizeLinear", form="QDQ", per_channel=True),
    row("QOperator", "minilm", static_minilm, "QLinearMatMul QLinearSoftmax", form="QOperator"),
    row(
        "QOperator CNN",
        "cnn",
        static_cnn,
        """QLinearConv QLinearAdd QLinearMul QLinearSoftmax QLinearSigmoid QLinearLeakyRelu
        QLinearConcat QLinearAveragePool QLinearGlobalAveragePool QGemm""",
        form="QOperator",
    ),
    row("4 bits", "minilm", files.n_bits, "MatMulNBits", 1e-5),
    row("8 bits", "minilm", files.n_bits, "MatMulNBits", 1e-5, bits=8, is_symmetric=True),
    row("accuracy level 4", "minilm", files.n_bits, "MatMulNBits", accuracy_level=4),
    row("tables", "minilm", files.n_bits, "GatherBlockQuantized", 1e-5, operators=("Gather",)),
    row("bitsandbytes", "minilm", files.bnb4, "MatMulBnb4", 1e-5),
    row("basic", "minilm", files.saved, "MatMul", 1e-5, level="ORT_ENABLE_BASIC"),
    row("extended", "minilm", files.saved, "FusedMatMul BiasGelu", 1e-5),
    row("extended CNN", "cnn", files.saved, "FusedConv FusedGemm QuickGelu", 1e-5),
    row(
        "extended dynamic",
        "minilm",
        files.saved,
        "DynamicQuantizeMatMul MatMulIntegerToFloat",
        before=files.dynamic,
    ),
    row("extended QDQ", "cnn", files.saved, "QGemm", before=partial(static_cnn, form="QDQ")),
]


def distance(a, b):
    return np.sqrt(np.mean(np.square(a - b)))


@pytest.mark.parametrize(("source", "tool", "operators", "tolerance"), ROWS)
def test_file(source, tool, operators, tolerance, on_onnxruntime, tmp_path):
    original = models.minilm() if source == "minilm" else files.small_cnn(tmp_path / "cnn.onnx")
    feeds, path = TOKENS if source == "minilm" else IMAGES, tmp_path / "made.onnx"
    tool(original, path)
    assert {node.op_type for node in onnx.load(path).graph.node} >= set(operators)
    with tenure.InferenceSession(path) as session:
        results = session.run(None, feeds)
        assert {step.action for step in session.plan if step.provider != CPU} <= ON_NUMPY
        if "Attention" in " ".join(operators):
            assert actions(session).count("attention") == 6
            assert actions(session).count("normalize") == 13
    peers, exact = on_onnxruntime(path)(feeds), on_onnxruntime(original)(feeds)
    for ours, theirs, truth in zip(results, peers, exact, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if tolerance:
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max())
        else:
            assert distance(ours, truth) <= 1.1 * distance(theirs, truth)
    path.unlink()


def test_a_file_saved_for_one_cpu_is_refused(tmp_path):
    path = tmp_path / "made.onnx"
    files.saved(files.small_cnn(tmp_path / "cnn.onnx"), path, "ORT_ENABLE_ALL")
    if not any("nchwc" in node.domain for node in onnx.load(path).graph.node):
        pytest.skip("onnxruntime has no layout of its own for this CPU")
    with pytest.raises(tenure.errors.NotImplemented, match=r"tied to the CPU.*ORT_ENABLE_EXTENDED"):
        tenure.InferenceSession(path)
