"""Requests that are nearly right, to a running server. None gets a 500, or goes unanswered."""

import gzip
import json
import re
import socket
import struct
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.mutations import mutated, spliced
from tests.serve import conftest
from tests.serve.support import tensor

pytestmark = pytest.mark.full
folder, server = conftest.folder, conftest.server

JSON_LENGTH = "Inference-Header-Content-Length"
MORE = {
    "id": "7",
    "outputs": [{"name": "y", "parameters": {"binary_data": False}}],
    "parameters": {"binary_data_output": True, "timeout": 10**7},
}


def binary(name, datatype, data):
    described = tensor(datatype=datatype, data=None, parameters={"binary_data_size": len(data)})
    return name, {"inputs": [described], **MORE}, data


CALLS = st.sampled_from(
    [
        ("twice", {"inputs": [tensor(shape=[2, 2], data=[[1, 2], [3, 4.5]])], **MORE}, b""),
        ("lookup", {"inputs": [tensor("i", "INT64", [1, 2], [0, 3])]}, b""),
        ("string", {"inputs": [tensor(datatype="BYTES", data=["a", "é"])]}, b""),
        ("uint64", {"inputs": [tensor(datatype="UINT64", shape=[0, 2], data=[])]}, b""),
        ("bfloat16", {"inputs": [tensor(datatype="BF16")]}, b""),
        binary("scale/versions/2", "FP32", struct.pack("<2f", 1, float("inf"))),
        binary("bool", "BOOL", b"\1\0"),
        binary("float16", "FP16", b"\1\0\0\x7e"),
        binary("string", "BYTES", b"\1\0\0\0a\0\0\0\0"),
    ]
)
ROUTES = st.sampled_from(
    [
        *(f"GET {path}" for path in ("/v2", "/v2/health/ready", "/metrics", "/docs")),
        *(f"GET /v2/models/scale{rest}" for rest in ("", "/ready", "/versions/2/ready?a=b")),
        *(f"POST /v2/repository/{rest}" for rest in ("index", "models/twice/load")),
        "POST /v2/models/twice/infer",
        "HEAD http://127.0.0.1/openapi.json",
    ]
)
HEADERS = st.sampled_from(
    [
        *("Expect: 100-continue", "Connection: Upgrade\r\nUpgrade: h2c", "Host: [", "Cookie: ="),
        *("Content-Encoding: deflate", "Transfer-Encoding: chunked", "Content-Type: ;"),
        *(f"{JSON_LENGTH}: {text}" for text in ("2", "²", "0" * 5000)),
    ]
)
WORDS = st.binary(max_size=3) | st.sampled_from(
    [*b"/ .. % %00 %ff %2F ? # { \r\n 0 -1 1e9 \xb2".split(b" "), b" ", b"0" * 5000, b"[" * 300]
)


def check(reply):
    if reply.status != 200:
        assert reply.status in (400, 413), reply.body
        assert len(reply.error(reply.status)) < 1000
        return
    length = int(reply.headers.get(JSON_LENGTH, len(reply.body)))
    outputs = json.loads(reply.body[:length])["outputs"]
    sizes = (output.get("parameters", {}).get("binary_data_size", 0) for output in outputs)
    assert length + sum(sizes) == len(reply.body)


@given(CALLS, st.integers(1, 2), st.randoms(use_true_random=True))
def test_changed_fields(server, call, changes, random):
    name, request, data = call
    request = json.loads(json.dumps(request))
    for _ in range(changes):
        request = mutated(random, request)
    text = json.dumps(request).encode()
    reply = server.infer(name, text + data, {JSON_LENGTH: len(text)})
    if reply.status != 408:  # its timeout has become a few microseconds
        check(reply)


@given(CALLS, st.sampled_from(["text", "data", "gzip"]), st.data())
def test_changed_bytes(server, call, part, draws):
    name, request, data = call
    text = json.dumps(request).encode()
    text = spliced(draws, text, WORDS) if part == "text" else text
    body = text + (spliced(draws, data, WORDS) if part == "data" else data)
    headers = {JSON_LENGTH: len(text)}
    if part == "gzip":
        body = spliced(draws, gzip.compress(body, mtime=0), WORDS)
        headers["Content-Encoding"] = "gzip"
    if (reply := server.infer(name, body, headers)).status != 408:
        check(reply)


@given(ROUTES, st.lists(HEADERS, max_size=2), st.data())
def test_changed_heads(server, route, headers, data):
    body = json.dumps({"inputs": [tensor()]})
    lines = [f"{route} HTTP/1.1", *headers, f"Content-Length: {len(body)}"]
    lines = [
        spliced(data, line.encode(), WORDS) if data.draw(st.booleans()) else line.encode()
        for line in lines
    ]
    rest = f"Authorization: {server.headers['Authorization']}\r\nConnection: close\r\n\r\n{body}"
    with socket.create_connection(("127.0.0.1", server.port), 0.3) as connection:
        connection.sendall(b"\r\n".join([*lines, rest.encode()]))
        # The server rightly waits if the head now promises more than there is.
        with suppress(TimeoutError, ConnectionResetError):
            assert not re.match(rb"HTTP/1.1 5", connection.recv(1 << 16))
    assert server.infer("twice").status == 200
    assert "Traceback" not in server.log
