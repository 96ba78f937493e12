"""Every error that Tenure raises on purpose."""

from typing import ClassVar


class Error(Exception):
    """The base of all of Tenure's errors."""

    @property
    def detail(self) -> str:
        """The message without any status prefix."""
        return super().__str__()


class _Status(Error):
    """An error that onnxruntime has too, with the same prefix, since callers parse the text."""

    status: ClassVar[str]

    def __str__(self) -> str:
        return f"[ONNXRuntimeError] : {self.status} : {self.detail}"


class Fail(_Status):
    """A node could not compute its result, or the model needs something unknown."""

    status = "1 : FAIL"


class InvalidArgument(_Status):
    """A feed, a name, an index or an option is wrong."""

    status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Status):
    """The model or one of its data files cannot be read."""

    status = "3 : NO_SUCHFILE"


class InvalidProtobuf(_Status):
    """The bytes are not an ONNX model."""

    status = "7 : INVALID_PROTOBUF"


class NotImplemented(_Status):
    """A node is valid ONNX, but no provider runs it."""

    status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    """The model breaks a rule of the ONNX standard."""

    status = "10 : INVALID_GRAPH"


class EPFail(_Status):
    """A provider can no longer run. The session then falls back to the CPU."""

    status = "11 : EP_FAIL"


class MissingInput(Error, ValueError):
    """A required input was not fed. onnxruntime raises a plain `ValueError` for this."""


class Closed(Error):
    """The object was closed before the call."""


class Cancelled(Fail):
    """The run was stopped on request. onnxruntime raises `Fail` for this."""


class DeadlineExceeded(Error, TimeoutError):
    """The run outlasted its timeout."""


class ResourceExhausted(Error):
    """Memory, disk space or threads ran out, or a stated limit was passed."""


class Internal(Error):
    """Tenure or a provider broke one of its own rules."""


class Aborted(Error):
    """A peer failed or was lost."""


class FailedPrecondition(Error):
    """The call is valid, but what it relies on has failed or was restarted."""


class BindingFailed(Error, RuntimeError):
    """An `OrtValue` or `IOBinding` was misused, or its run failed."""


# Tenure raises none of the rest. Callers name them in `except` clauses.


class NoModel(_Status):
    """onnxruntime's error for a session that has no model."""

    status = "4 : NO_MODEL"


class EngineError(_Status):
    """onnxruntime's error for a failure of its engine."""

    status = "5 : ENGINE_ERROR"


class RuntimeException(_Status):
    """onnxruntime's error for an exception inside a run."""

    status = "6 : RUNTIME_EXCEPTION"


class ModelLoaded(_Status):
    """onnxruntime's error for loading a second model into a session."""

    status = "8 : MODEL_LOADED"


class ModelLoadCanceled(_Status):
    """onnxruntime's error for a load that was cancelled."""

    status = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(_Status):
    """onnxruntime's error for a model that must be compiled first."""

    status = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(_Status):
    """onnxruntime's error for an item that does not exist."""

    status = "14 : NOT_FOUND"


class DeviceReset(_Status):
    """onnxruntime's error for a device that was reset."""

    status = "15 : DEVICE_RESET"
