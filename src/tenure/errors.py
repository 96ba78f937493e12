"""Tenure's exceptions. Those that onnxruntime also has carry its names."""

from tenure.core.errors import (
    Cancelled,
    Closed,
    DeadlineExceeded,
    Error,
    Fail,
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
    "Cancelled",
    "Closed",
    "DeadlineExceeded",
    "Error",
    "Fail",
    "Internal",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "MissingInput",
    "NoSuchFile",
    "NotImplemented",
    "ResourceExhausted",
]
