"""Tenure's exceptions. Those that onnxruntime also has carry its names."""

from tenure.core.errors import (
    Aborted,
    Cancelled,
    Closed,
    DeadlineExceeded,
    Error,
    Fail,
    FailedPrecondition,
    Internal,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    MissingInput,
    NoSuchFile,
    NotImplemented,
    ResourceExhausted,
)

__all__ = [
    "Aborted",
    "Cancelled",
    "Closed",
    "DeadlineExceeded",
    "Error",
    "Fail",
    "FailedPrecondition",
    "Internal",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "MissingInput",
    "NoSuchFile",
    "NotImplemented",
    "ResourceExhausted",
]
