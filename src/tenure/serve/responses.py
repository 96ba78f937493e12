"""Encodes a run's results as a response, in pieces so that other requests are not held up."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tenure.serve import tensors
from tenure.serve.connection import PIECE_BYTES
from tenure.serve.memory_budget import Reservation
from tenure.serve.model_files import ModelKey
from tenure.serve.request_parsing import JSON_LENGTH, ParsedRequest
from tenure.serve.tensors import Array, Bytes


class TensorResponse(Response):
    """A response whose body is a list of parts. It frees its reservation once they are sent."""

    def __init__(
        self, text: list[Bytes], binary: list[Bytes] | None, reservation: Reservation
    ) -> None:
        parts = text + (binary or [])
        length = _length(parts)
        headers = {"Content-Length": str(length), "Content-Type": "application/json"}
        if binary is not None:
            headers |= {"Content-Type": "application/octet-stream", JSON_LENGTH: str(_length(text))}
        super().__init__(headers=headers)
        self.parts = [b"".join(parts)] if length <= PIECE_BYTES else parts
        self._reservation = reservation

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        *pieces, last = (
            memoryview(part)[start : start + PIECE_BYTES]
            for part in self.parts
            for start in range(0, len(part), PIECE_BYTES)
        )
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            for piece in pieces:  # `send` waits while the client is behind
                await send({"type": "http.response.body", "body": piece, "more_body": True})
                await asyncio.sleep(0)
            # A copy, since the connection may keep this one after the reservation has ended.
            await send({"type": "http.response.body", "body": bytes(last)})
        finally:
            self._reservation.close()


async def build_response(
    call: ParsedRequest, key: ModelKey, results: Sequence[Array], reservation: Reservation
) -> TensorResponse:
    outputs: list[Iterable[bytes]] = []
    binary: list[Bytes] = []
    for (fetch, is_binary), array in zip(call.outputs.items(), results, strict=True):
        datatype = call.signature.outputs[fetch].datatype
        output: dict[str, Any] = {"name": fetch, "datatype": datatype, "shape": array.shape}
        if is_binary:
            binary += (data := await _collect(tensors.to_binary(array), reservation))
            output["parameters"] = {"binary_data_size": _length(data)}
            outputs.append([orjson.dumps(output)])
        else:
            reservation.add(array.nbytes)
            outputs.append(_with_list(output, "data", _as_json(array)))
    identity = {} if call.id is None else {"id": call.id}
    head = {"model_name": key.name, "model_version": str(key.version), **identity}
    text = await _collect(_with_list(head, "outputs", outputs), reservation)
    return TensorResponse(text, binary if any(call.outputs.values()) else None, reservation)


def _as_json(array: Array) -> Iterator[list[bytes]]:
    return ([elements] for elements in tensors.to_json(array))


def _with_list(
    members: dict[str, Any], name: str, items: Iterable[Iterable[bytes]]
) -> Iterator[bytes]:
    """Yield the parts of a JSON object whose last member is a list of items, also in parts."""
    yield orjson.dumps({**members, name: []}).removesuffix(b"]}")
    for number, item in enumerate(items):
        if number:
            yield b","
        yield from item
    yield b"]}"


async def _collect(parts: Iterable[Bytes], reservation: Reservation) -> list[Bytes]:
    """Make the parts, and let other requests go on between the large ones."""
    collected = []
    for part in parts:
        reservation.add(len(part))
        collected.append(part)
        if len(part) >= tensors.MAX_PART_ELEMENTS:
            await asyncio.sleep(0)
    return collected


def _length(parts: Iterable[Bytes]) -> int:
    return sum(map(len, parts))
