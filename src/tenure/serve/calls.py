"""From the body of an inference request to feeds, and from results to the body of its answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from tenure.serve import messages, tensors
from tenure.serve.refusals import Refusal, quote
from tenure.serve.signature import Signature
from tenure.serve.tensors import Array

JSON_LENGTH = "Inference-Header-Content-Length"

_NO_PARAMETERS = messages.RequestParameters()


@dataclass(frozen=True)
class Call:
    signature: Signature
    id: str | None
    feeds: dict[str, Array]
    outputs: dict[str, bool]  # whether each is wanted as binary data
    timeout: float | None

    def answer(
        self, name: str, version: str, results: Sequence[Array]
    ) -> tuple[bytes, list[bytes]]:
        """The JSON, and the binary tensors that follow it."""
        outputs, binary = [], []
        for (fetch, is_binary), array in zip(self.outputs.items(), results, strict=True):
            datatype = self.signature.outputs[fetch].datatype
            output: dict[str, Any] = {"name": fetch, "datatype": datatype, "shape": array.shape}
            if is_binary:
                binary.append(tensors.to_binary(array))
                output["parameters"] = {"binary_data_size": len(binary[-1])}
            else:
                output["data"] = tensors.to_json(array)
            outputs.append(output)
        identity = {} if self.id is None else {"id": self.id}
        answer = {"model_name": name, "model_version": version, **identity, "outputs": outputs}
        return orjson.dumps(answer, option=orjson.OPT_SERIALIZE_NUMPY), binary


def read_call(body: bytes, json_length: str | None, signature: Signature) -> Call:
    """Shapes and missing inputs are left to the session, which knows more of them."""
    split = len(body) if json_length is None else _length(json_length, len(body))
    request = messages.parse(messages.InferenceRequest, body[:split])
    parameters = request.parameters or _NO_PARAMETERS
    feeds = _feeds(request.inputs, memoryview(body)[split:], signature)
    outputs = _outputs(request.outputs or (), parameters.binary_data_output, signature)
    return Call(signature, request.id, feeds, outputs, parameters.timeout / 1e6 or None)


def _length(header: str, most: int) -> int:
    if not (header.isdecimal() and len(header) < 20 and int(header) <= most):
        raise Refusal(f"{JSON_LENGTH} is {quote(header)}, but the body has {most} bytes")
    return int(header)


def _feeds(
    inputs: Sequence[messages.Input], binary: memoryview, signature: Signature
) -> dict[str, Array]:
    feeds = {}
    for given in inputs:
        if (port := signature.inputs.get(given.name)) is None:
            raise Refusal(f"the model has no input {quote(given.name)}, only {[*signature.inputs]}")
        size = given.parameters.binary_data_size if given.parameters else None
        try:
            if given.name in feeds:
                raise Refusal("is given twice")
            if given.datatype != port.datatype:
                raise Refusal(f"is {quote(given.datatype)}, but the model takes {port.datatype}")
            feeds[given.name] = _tensor(given, size, binary)
        except Refusal as problem:
            raise Refusal(f"input {given.name!r} {problem}") from None
        binary = binary[size or 0 :]
    if binary:
        raise Refusal(f"the body ends in {len(binary)} bytes that no binary_data_size claims")
    return feeds


def _tensor(given: messages.Input, size: int | None, binary: memoryview) -> Array:
    if size is None:
        if given.data is None:
            raise Refusal("has neither data nor a binary_data_size")
        return tensors.from_json(given.data, given.datatype, given.shape)
    if given.data is not None:
        raise Refusal("has both data and a binary_data_size")
    if size > len(binary):
        raise Refusal(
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
            raise Refusal(f"the model serves no output {quote(output.name)}, only {known}")
        if output.name in outputs:
            raise Refusal(f"output {output.name!r} is asked for twice")
        is_binary = output.parameters.binary_data if output.parameters else None
        outputs[output.name] = all_binary if is_binary is None else is_binary
    return outputs or dict.fromkeys(signature.outputs, all_binary)
