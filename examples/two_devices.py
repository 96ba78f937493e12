"""Eager tensors, a collective and a pipeline, on two CPU devices."""

import numpy as np
import onnx

import tenure

MODEL = onnx.parser.parse_model(
    """<ir_version: 10, opset_import: ["": 21]>
    layers (float[N, 2] x) => (float[N, 2] y) <float[2, 2] weights = {1, 1, 0, 1}> {
        hidden = MatMul(x, weights)
        y = MatMul(hidden, weights)
    }"""
)


def main() -> None:
    with tenure.Context(cpu_devices=2) as context:
        x = context.tensor(np.float32([[1, 2], [3, 4]]), device="CPU:0")
        square = (x @ x).to("CPU:1")
        print("square:", square.numpy().tolist(), "on", square.device)

        totals = context.group(["CPU:0", "CPU:1"]).all_reduce([x, square])
        print("all-reduce:", [total.numpy().tolist() for total in totals])

        session = tenure.InferenceSession(MODEL, context=context, split="pipeline")
        print(session.plan)
        print("pipeline:", session.run(None, {"x": x})[0].tolist())


if __name__ == "__main__":
    main()
