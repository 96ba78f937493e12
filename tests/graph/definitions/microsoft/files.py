"""Files made by onnxruntime's offline tools. Each function takes a model's path, and writes one."""

import numpy as np
import onnx

from tests.support import model, normal


def small_cnn(path):
    """It has one of each operator that the quantisers know."""
    rng = np.random.default_rng(0)
    shapes = {
        "w1": (16, 3, 3, 3),
        "w2": (16, 16, 3, 3),
        "w3": (16, 1, 3, 3),
        "w4": (32, 32, 1, 1),
        "w5": (32, 32),
        "w6": (10, 32),
    }
    weights = {
        name: normal(rng, *s) * 1.5 / float(np.prod(s[1:])) ** 0.5 for name, s in shapes.items()
    }
    proto = model(
        """(float[N, 3, 32, 32] image) => (float[N, 10] logits, float[N, 10] shares) {
            c1 = Conv<pads = [1, 1, 1, 1]>(image, w1, b1)
            r1 = Relu(c1)
            p1 = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r1)
            c2 = Conv<pads = [1, 1, 1, 1]>(p1, w2, b1)
            sum = Add(c2, p1)
            leaky = LeakyRelu<alpha = 0.1>(sum)
            c3 = Conv<pads = [1, 1, 1, 1], group = 16>(leaky, w3)
            gate = Sigmoid(c3)
            swish = Mul(c3, gate)
            both = Concat<axis = 1>(leaky, swish)
            p2 = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(both)
            c4 = Conv(p2, w4)
            pooled = GlobalAveragePool(c4)
            flat = Flatten(pooled)
            hidden = Gemm(flat, w5)
            r2 = Relu(hidden)
            logits = Gemm<transB = 1>(r2, w6, b6)
            shares = Softmax(logits)
        }""",
        opset=17,
        b1=normal(rng, 16),
        b6=normal(rng, 10),
        **weights,
    )
    del proto.opset_import[1:]
    onnx.save(proto, path)
    return path


def optimised(source, path, float16=False):
    from onnxruntime.transformers.optimizer import optimize_model

    fused = optimize_model(str(source), "bert", num_heads=12, hidden_size=384, opt_level=0)
    if float16:
        fused.convert_float_to_float16()
    fused.save_model_to_file(str(path))


def dynamic(source, path, weights="QInt8", **options):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    options["extra_options"] = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(source, path, weight_type=QuantType[weights], **options)


def optimised_and_dynamic(source, path):
    optimised(source, path)
    dynamic(path, path)


def static(source, path, *, feeds, form, **options):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([feeds])

        def get_next(self):
            return next(self.batches, None)

    # Seven bits keep onnxruntime's sums from saturating on CPUs that lack VNNI.
    options |= {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    form = quantization.QuantFormat[form]
    quantization.quantize_static(source, path, Reader(), quant_format=form, **options)


def n_bits(source, path, operators=("MatMul",), **options):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    proto = onnx.load(source)
    if "Gather" in operators:  # the tool relabels the file as opset 21
        proto = onnx.version_converter.convert_version(proto, 21)
    quantizer = MatMulNBitsQuantizer(
        proto, block_size=32, op_types_to_quantize=operators, **options
    )
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def bnb4(source, path):
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    quantizer = MatMulBnb4Quantizer(onnx.load(source), MatMulBnb4Quantizer.NF4, 64)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def saved(source, path, level="ORT_ENABLE_EXTENDED", before=None):
    """As `optimized_model_filepath` writes it, perhaps after another tool."""
    import onnxruntime

    if before:
        before(source, source := path.with_suffix(".before"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
