"""onnxruntime's own tools. The results are the tensors that they write, and the models' outputs."""

import subprocess
import sys
from functools import partial

import numpy as np
import onnx
import onnxruntime

from tests.graph.definitions.microsoft import files
from tests.support import model, normal

RNG = np.random.default_rng(0)
FEEDS = {"x": normal(RNG, 16, 64)}
MODEL = model(
    """(float[N, 64] x) => (float[N, 8] y) {
        [first] product = MatMul(x, w1)
        hidden = Relu(product)
        [second] y = MatMul(hidden, w2)
    }""",
    w1=normal(RNG, 64, 32) / 8,
    w2=normal(RNG, 32, 8) / 6,
)
del MODEL.opset_import[1:]


def preprocess(source, path):
    from onnxruntime.quantization import quant_pre_process

    quant_pre_process(source, path)


def optimise(source, path):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), opt_level=1, only_onnxruntime=True).save_model_to_file(str(path))


def fix_batch(source, path):
    """In a child process, as a command."""
    command = "-m", "onnxruntime.tools.make_dynamic_shape_fixed", "--dim_param=N", "--dim_value=16"
    subprocess.run([sys.executable, *command, source, path], check=True)


WRITERS = {
    "preprocessed": preprocess,
    "optimised": optimise,
    "fixed": fix_batch,
    "dynamic": partial(files.dynamic, reduce_range=True),
    "QDQ": partial(files.static, feeds=FEEDS, form="QDQ"),
    "QOperator": partial(files.static, feeds=FEEDS, form="QOperator"),
    "4 bits": files.n_bits,
    "bnb4": files.bnb4,
}


def tools(folder):
    onnx.save(MODEL, source := folder / "source.onnx")
    results = {}
    for name, write in WRITERS.items():
        write(source, path := folder / f"{name}.onnx")
        session = onnxruntime.InferenceSession(path)
        (results[f"{name}: output"],) = session.run(None, FEEDS)
        results[f"{name}: input"] = str(session.get_inputs()[0].shape)
        for weight in onnx.load(path).graph.initializer:
            results[f"{name}: {weight.name}"] = onnx.numpy_helper.to_array(weight)
    return results
