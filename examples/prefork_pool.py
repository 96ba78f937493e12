"""Load once, then fork. The workers share the packed weights and the machine code."""

import multiprocessing

import numpy as np
import onnx

import tenure

MODEL = onnx.parser.parse_model(
    """<ir_version: 10, opset_import: ["": 21]>
    scorer (float[N, 2] x) => (float[N, 1] y) <float[2, 1] weights = {1, 10}> {
        y = MatMul(x, weights)
    }"""
)
session = tenure.InferenceSession(MODEL)


def score(number: int) -> float:
    return session.run(None, {"x": np.float32([[number, 1]])})[0].item()


def main() -> None:
    print("in the parent:", score(0))
    with multiprocessing.get_context("fork").Pool(4) as pool:
        print("in the workers:", pool.map(score, range(1, 5)))


if __name__ == "__main__":
    main()
