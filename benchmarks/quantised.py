"""Quantised versions of the benchmark models, made as users do: with onnxruntime's tools."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks import exports, models
from tenure.cli.arrays import Feeds

_CALIBRATION_IMAGES = 4


def loss_ratio(original: Callable[[], Path], feeds: Feeds, ours: list, theirs: list) -> float:
    """Our first output's distance from that of the float32 `original`, over onnxruntime's.

    The two engines cannot be compared directly: the last bit of one value can change a code.
    """
    import onnxruntime

    exact = onnxruntime.InferenceSession(original()).run(None, feeds)[0]
    return float(np.linalg.norm(ours[0] - exact) / np.linalg.norm(theirs[0] - exact))


def minilm() -> Path:
    """MiniLM, quantised dynamically with weights of seven bits."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def _static_resnet50(path: Path) -> None:
    """Write ResNet-50 in QDQ form: uint8 activations, and int8 weights scaled per filter."""
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        batches = iter(models.images(_CALIBRATION_IMAGES)["pixel_values"][:, None])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({"pixel_values": batch} for batch in self.batches), None)

    quantization.quantize_static(
        models.resnet50(),
        path,
        Images(),
        quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def _four_bit_distilgpt2(path: Path) -> None:
    """Write DistilGPT-2 in 4-bit blocks of 32 at `accuracy_level` 4, as onnxruntime's builder."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(models.distilgpt2())
    weights, nodes = {tensor.name: tensor for tensor in model.graph.initializer}, []
    for node in model.graph.node:  # the quantiser takes only MatMul, with an initializer
        if node.op_type == "Gemm":
            (x, matrix, bias), product = node.input, f"{node.name}.product"
            nodes.append(onnx.helper.make_node("MatMul", [x, matrix], [product], product))
            nodes.append(onnx.helper.make_node("Add", [product, bias], node.output, node.name))
        elif node.op_type == "Transpose" and node.input[0] in weights:
            head = onnx.numpy_helper.to_array(weights[node.input[0]]).T
            model.graph.initializer.append(onnx.numpy_helper.from_array(head, node.output[0]))
        else:
            nodes.append(node)
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    quantiser = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True, accuracy_level=4)
    quantiser.process()
    onnx.save(quantiser.model.model, path)


resnet50 = partial(exports.cached, "resnet-50-qdq", _static_resnet50)
distilgpt2 = partial(exports.cached, "distilgpt2-4-bit", _four_bit_distilgpt2)
