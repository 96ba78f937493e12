"""The errors that only onnxruntime's interface has."""

from tenure.core.errors import Error, _Status


class BindingFailed(Error, RuntimeError):
    """An `OrtValue` or `IOBinding` was misused, or its run failed."""


# Tenure raises none of the rest. Callers name them in `except` clauses.


class NoModel(_Status):
    status = "4 : NO_MODEL"


class EngineError(_Status):
    status = "5 : ENGINE_ERROR"


class RuntimeException(_Status):
    status = "6 : RUNTIME_EXCEPTION"


class ModelLoaded(_Status):
    status = "8 : MODEL_LOADED"


class ModelLoadCanceled(_Status):
    status = "12 : MODEL_LOAD_CANCELED"


class ModelRequiresCompilation(_Status):
    status = "13 : MODEL_REQUIRES_COMPILATION"


class NotFound(_Status):
    status = "14 : NOT_FOUND"


class DeviceReset(_Status):
    status = "15 : DEVICE_RESET"
