"""Tenure: a runtime for ONNX models that generates its own machine code.

>>> import tenure as ort
>>> with ort.InferenceSession("model.onnx") as session:
...     outputs = session.run(None, feeds)
"""

from tenure import errors
from tenure.api.context import Context
from tenure.api.descriptions import NodeArg
from tenure.api.functions import FunctionLibrary
from tenure.api.groups import Group
from tenure.api.options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from tenure.api.session import InferenceSession
from tenure.api.tensors import Tensor
from tenure.api.timing import Timings, benchmark
from tenure.api.weights import WeightInfo
from tenure.jit.cores import usable_cores
from tenure.providers.contract import Provider
from tenure.providers.registry import get_available_providers, register_provider
from tenure.runtime.devices import Device, DeviceName
from tenure.runtime.source import ModelMetadata

__version__ = "0.1.0"

__all__ = [
    "Context",
    "Device",
    "DeviceName",
    "ExecutionMode",
    "FunctionLibrary",
    "GraphOptimizationLevel",
    "Group",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "Provider",
    "RunOptions",
    "SessionOptions",
    "Tensor",
    "Timings",
    "WeightInfo",
    "benchmark",
    "errors",
    "get_available_providers",
    "register_provider",
    "usable_cores",
]
