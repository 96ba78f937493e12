"""Tenure's exceptions. Those that onnxruntime also has carry its names."""

# ruff: noqa: F403, F405
from tenure.core.errors import *

__all__ = [
    "Aborted",
    "BindingFailed",
    "Cancelled",
    "Closed",
    "DeadlineExceeded",
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Error",
    "Fail",
    "FailedPrecondition",
    "Internal",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "MissingInput",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "ResourceExhausted",
    "RuntimeException",
]
