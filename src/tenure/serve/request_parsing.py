"""Parses the body of an inference request into feeds."""

from collections.abc import Sequence
from dataclasses import dataclass

from tenure.serve import messages, tensors
from tenure.serve.http_errors import HttpError, quote
from tenure.serve.signature import Signature
from tenure.serve.tensors import Array

JSON_LENGTH = "Inference-Header-Content-Length"

_NO_PARAMETERS = messages.RequestParameters()


@dataclass(frozen=True)
class ParsedRequest:
    """An inference request, checked against a model's signature."""

    signature: Signature
    id: str | None
    feeds: dict[str, Array]
    outputs: dict[str, bool]  # whether each is wanted as binary data
    timeout: float | None


def text_bytes(body: bytearray, json_length: str | None, signature: Signature) -> int:
    """Count the bytes of a body that need parsing. Binary numbers are used as they are."""
    has_strings = any(port.datatype == "BYTES" for port in signature.inputs.values())
    return len(body) if has_strings else _json_length(json_length, len(body))


def parse_request(body: bytearray, json_length: str | None, signature: Signature) -> ParsedRequest:
    """Parse a body. The session checks shapes and missing inputs later, since it knows more."""
    split = _json_length(json_length, len(body))
    request = messages.parse(messages.InferenceRequest, body[:split])
    parameters = request.parameters or _NO_PARAMETERS
    feeds = _feeds(request.inputs, memoryview(body)[split:], signature)
    outputs = _outputs(request.outputs or (), parameters.binary_data_output, signature)
    return ParsedRequest(signature, request.id, feeds, outputs, parameters.timeout / 1e6 or None)


def _json_length(header: str | None, most: int) -> int:
    if header is None:
        return most
    if not (header.isdecimal() and len(header) < 20 and int(header) <= most):
        raise HttpError(f"{JSON_LENGTH} is {quote(header)}, but the body has {most} bytes")
    return int(header)


def _feeds(
    inputs: Sequence[messages.Input], binary: memoryview, signature: Signature
) -> dict[str, Array]:
    feeds = {}
    for given in inputs:
        if (port := signature.inputs.get(given.name)) is None:
            raise HttpError(
                f"the model has no input {quote(given.name)}, only {[*signature.inputs]}"
            )
        size = given.parameters.binary_data_size if given.parameters else None
        try:
            if given.name in feeds:
                raise HttpError("is given twice")
            if given.datatype != port.datatype:
                raise HttpError(f"is {quote(given.datatype)}, but the model takes {port.datatype}")
            feeds[given.name] = _tensor(given, size, binary)
        except HttpError as problem:
            raise HttpError(f"input {given.name!r} {problem}") from None
        binary = binary[size or 0 :]
    if binary:
        raise HttpError(f"the body ends in {len(binary)} bytes that no binary_data_size claims")
    return feeds


def _tensor(given: messages.Input, size: int | None, binary: memoryview) -> Array:
    if size is None:
        if given.data is None:
            raise HttpError("has neither data nor a binary_data_size")
        return tensors.from_json(given.data, given.datatype, given.shape)
    if given.data is not None:
        raise HttpError("has both data and a binary_data_size")
    if size > len(binary):
        raise HttpError(
            f"has a binary_data_size of {size}, but only {len(binary)} bytes are left after the "
            f"JSON, whose length {JSON_LENGTH} gives"
        )
    return tensors.from_binary(binary[:size], given.datatype, given.shape)


def _outputs(
    wanted: Sequence[messages.RequestedOutput], all_binary: bool, signature: Signature
) -> dict[str, bool]:
    outputs = {}
    for output in wanted:
        # A session would give any inner value, and so the weights.
        if output.name not in signature.outputs:
            known = [*signature.outputs]
            raise HttpError(f"the model serves no output {quote(output.name)}, only {known}")
        if output.name in outputs:
            raise HttpError(f"output {output.name!r} is asked for twice")
        is_binary = output.parameters.binary_data if output.parameters else None
        outputs[output.name] = all_binary if is_binary is None else is_binary
    return outputs or dict.fromkeys(signature.outputs, all_binary)
