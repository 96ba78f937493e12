"""Describes a model's inputs and outputs in the protocol's terms."""

from dataclasses import dataclass
from typing import Self

from tenure import InferenceSession, NodeArg
from tenure.serve.http_errors import HttpError
from tenure.serve.messages import TensorMetadata
from tenure.serve.tensors import DATATYPES


@dataclass(frozen=True)
class Signature:
    """The inputs and outputs of a model that the protocol can carry."""

    inputs: dict[str, TensorMetadata]
    outputs: dict[str, TensorMetadata]

    @classmethod
    def of(cls, session: InferenceSession) -> Self:
        """Describe a session, leaving out outputs such as a classifier's list of maps."""
        inputs, outputs = {}, {}
        for port in session.get_inputs():
            is_optional = port.type.startswith("optional(")
            kind = port.type.removeprefix("optional(")[:-1] if is_optional else port.type
            if kind in DATATYPES:
                inputs[port.name] = _describe(port, kind)
            elif not is_optional:
                raise HttpError(f"input {port.name!r} is a {kind}, which the protocol cannot carry")
        for port in session.get_outputs():
            if port.type in DATATYPES:
                outputs[port.name] = _describe(port, port.type)
        if not outputs:
            kinds = {port.name: port.type for port in session.get_outputs()}
            raise HttpError(f"the protocol can carry none of the model's outputs: {kinds}")
        return cls(inputs, outputs)


def _describe(port: NodeArg, kind: str) -> TensorMetadata:
    shape = [length if isinstance(length, int) else -1 for length in port.shape]
    return TensorMetadata(name=port.name, datatype=DATATYPES[kind], shape=shape)
