"""Change a model's weights and one of its functions while another thread keeps running it."""

import threading

import numpy as np
import onnx

import tenure

FUNCTION = '<domain: "demo", opset_import: ["": 21]> Activate (v) => (r) {{ r = {}(v) }}'
MODEL = onnx.parser.parse_model(
    """<ir_version: 10, opset_import: ["": 21, "demo": 1]>
    scorer (float[N, 2] x) => (float[N, 1] y) <float[2, 1] weights = {1, 1}> {
        score = MatMul(x, weights)
        y = demo.Activate(score)
    }"""
    + FUNCTION.format("Relu")
)
FEEDS = {"x": np.float32([[1, 2]])}


def main() -> None:
    with tenure.InferenceSession(MODEL) as session:
        answers, stop = set(), threading.Event()

        def answer() -> float:
            return session.run(None, FEEDS)[0].item()

        def serve() -> None:
            while not stop.is_set():
                answers.add(answer())

        server = threading.Thread(target=serve)
        server.start()
        print("at first:", answer())
        session.update_weights({"weights": np.float32([[10], [20]])})
        print("with new weights:", answer())
        session.functions.replace(onnx.parser.parse_function(FUNCTION.format("Neg")))
        print("with a new function:", answer())
        stop.set()
        server.join()
        print("the other thread saw only those:", answers <= {3, 50, -50})


if __name__ == "__main__":
    main()
