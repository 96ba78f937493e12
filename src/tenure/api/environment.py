"""onnxruntime's functions about the process as a whole."""

from typing import NoReturn

from tenure.core import errors
from tenure.providers.registry import PROVIDERS, get_available_providers

ONNXRUNTIME_VERSION = "1.32.0"  # the release whose interface Tenure follows


def get_version_string() -> str:
    return ONNXRUNTIME_VERSION


def get_build_info() -> str:
    return f"Tenure, with the interface of onnxruntime {ONNXRUNTIME_VERSION}"


def get_device() -> str:
    kinds = (PROVIDERS[name].device_kind for name in get_available_providers())
    return next((kind.type for kind in kinds if kind), "CPU")


def set_seed(seed: int) -> NoReturn:
    raise errors.NotImplemented(
        "Tenure has no seed for the whole process. Give each random node a `seed` attribute."
    )


def set_default_logger_severity(severity: int) -> None:
    """Do nothing, since `logging` configures the logger `tenure`."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Do nothing, since `logging` configures the logger `tenure`."""


def disable_telemetry_events() -> None:
    """Do nothing, since Tenure has no telemetry."""


def enable_telemetry_events() -> None:
    """Do nothing, since Tenure has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Do nothing, since PyTorch loads the libraries that the CUDA provider needs."""
