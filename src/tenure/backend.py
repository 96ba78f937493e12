"""ONNX's standard backend interface, as a class and as functions of this module."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tenure.api.environment import get_device
from tenure.api.options import RunOptions, SessionOptions
from tenure.api.session import InferenceSession
from tenure.core import dtypes
from tenure.core.errors import Error, InvalidArgument

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run",
    "run_model",
    "run_node",
    "supports_device",
]


class BackendRep(base.BackendRep):
    """A model that is ready to run. Close its `session` to give its memory back at once."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Run the model and return all its outputs. Keywords set `RunOptions` of the same name.

        `inputs` is a dict by name, a list or tuple in the model's order, or the only input.
        """
        if not isinstance(inputs, Mapping):
            inputs = _by_name([port.name for port in self.session.get_inputs()], inputs)
        return self.session.run(None, inputs, _configured(RunOptions(), kwargs))


class Backend(base.Backend):
    """Tenure as an ONNX backend."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        kind = device.partition(":")[0]
        return kind == "CPU" or (kind == "CUDA" and get_device() == "GPU")

    @classmethod
    def is_compatible(cls, model: Any, device: str | None = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads, which it does only if every node can run."""
        try:
            cls.prepare(model, device, **kwargs)
        except Error:
            return False
        return True

    @classmethod
    def prepare(cls, model: Any, device: str | None = "CPU", **kwargs: Any) -> BackendRep:
        """Load a `ModelProto`, a path or bytes, or wrap a session.

        Keywords set the `SessionOptions` of the same name. ONNX's test runner passes others too,
        so those are ignored.
        """
        if device is not None and not cls.supports_device(device):
            raise InvalidArgument(f"device {device!r} is neither 'CPU' nor 'CUDA' with a GPU")
        if isinstance(model, BackendRep):
            return model
        if not isinstance(model, InferenceSession):
            kind, _, index = (device or "CPU").partition(":")
            gpu = [("CUDAExecutionProvider", {"device_id": index or 0})] if kind == "CUDA" else None
            model = InferenceSession(model, _configured(SessionOptions(), kwargs), gpu)
        return BackendRep(model)

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str | None = "CPU", **kwargs: Any) -> Any:
        return cls.prepare(model, device, **kwargs).run(inputs, **kwargs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str | None = "CPU",
        outputs_info: object = None,
        **kwargs: Any,
    ) -> Any:
        """Run one node, at the newest opset of its domain or at `opset_version`.

        Inputs and outputs that the node omits take no place. A list of arrays is a sequence.
        """
        if not isinstance(inputs, Mapping):
            inputs = _by_name([name for name in node.input if name], inputs)
        graph = helper.make_graph(
            [node],
            node.op_type,
            [helper.make_value_info(name, _type_of(name, value)) for name, value in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in node.output if name],
        )
        opsets = {
            "": onnx.defs.onnx_opset_version(),
            "ai.onnx.ml": onnx.defs.onnx_ml_opset_version(),
        }
        domain = "" if node.domain == "ai.onnx" else node.domain
        opsets[domain] = kwargs.pop("opset_version", opsets.get(domain, 1))
        imports = [helper.make_opsetid(*opset) for opset in opsets.items()]
        model = helper.make_model(graph, opset_imports=imports)
        return cls.run_model(model, inputs, device, **kwargs)


def _by_name(names: Sequence[str], inputs: Any) -> dict[str, Any]:
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise InvalidArgument(f"{len(values)} values were given for the inputs {list(names)}")
    return dict(zip(names, values, strict=True))


def _configured(options: Any, settings: Mapping[str, Any]) -> Any:
    for name, value in settings.items():
        if hasattr(options, name):
            setattr(options, name, value)
    return options


def _type_of(name: str, value: Any) -> onnx.TypeProto:
    if isinstance(value, list) and value and isinstance(value[0], np.ndarray):
        element = _type_of(name, value[0])
        element.tensor_type.ClearField("shape")
        return helper.make_sequence_type_proto(element)
    array = np.asarray(value)
    dtype = dtypes.STRING if array.dtype.kind in "UST" else array.dtype
    if value is None or dtype not in dtypes.CODES:
        raise InvalidArgument(f"input {name!r} has no ONNX type: {value!r:.80}")
    return helper.make_tensor_type_proto(dtypes.CODES[dtype], array.shape)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
