"""The peer of `tenure serve`: FastAPI and onnxruntime, combined as their manuals show.

This server has the same wire format, event loop and HTTP parser, checks nothing, and skips
FastAPI's slow response encoder. Usage: python -m benchmarks.plain_server MODEL THREADS
"""

import json
import os
import socket
import sys

import numpy as np
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

_JSON_LENGTH = "Inference-Header-Content-Length"


def main(model: str, threads: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    (fetch,) = (output.name for output in session.get_outputs())
    app = FastAPI()

    @app.get("/v2/health/ready")
    async def ready() -> bool:
        return True

    @app.post("/v2/models/{name}/infer")
    async def infer(name: str, request: Request) -> Response:
        body = await request.body()
        at = int(request.headers.get(_JSON_LENGTH, len(body)))
        message, feeds = json.loads(body[:at]), {}
        for given in message["inputs"]:
            if "data" in given:
                flat = np.array(given["data"], np.int64)
            else:
                size = given["parameters"]["binary_data_size"]
                flat, at = np.frombuffer(body[at : at + size], np.int64), at + size
            feeds[given["name"]] = flat.reshape(given["shape"])
        (result,) = await run_in_threadpool(session.run, None, feeds)
        output = {"name": fetch, "datatype": "FP32", "shape": result.shape}
        answer = {"model_name": name, "outputs": [output]}
        if not message["parameters"]["binary_data_output"]:
            output["data"] = result.ravel().tolist()
            return JSONResponse(answer)
        output["parameters"] = {"binary_data_size": result.nbytes}
        text = json.dumps(answer).encode()
        return Response(text + result.tobytes(), headers={_JSON_LENGTH: str(len(text))})

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
