"""Tenure: a runtime for ONNX models that generates its own machine code.

import tenure as ort

with ort.InferenceSession("model.onnx") as session:
    outputs = session.run(None, feeds)
"""

from tenure import errors
from tenure.api.options import ExecutionMode, GraphOptimizationLevel, RunOptions, SessionOptions
from tenure.api.session import InferenceSession, NodeArg
from tenure.providers.contract import Provider
from tenure.providers.registry import get_available_providers, register_provider
from tenure.runtime.source import ModelMetadata

__version__ = "0.1.0"

__all__ = [
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "Provider",
    "RunOptions",
    "SessionOptions",
    "errors",
    "get_available_providers",
    "register_provider",
]
