"""Tenure, under onnxruntime's name."""

try:
    import tenure
except ModuleNotFoundError as error:
    raise ImportError(
        "a parent process has replaced onnxruntime with Tenure, which this Python cannot import. "
        "Install it here, or start this Python with its own PYTHONPATH."
    ) from error

from tenure import *  # noqa: F403

from . import capi as capi

__version__ = version = tenure.get_version_string()
package_name = "onnxruntime"
cuda_version = ""
SessionIOBinding = tenure.IOBinding

tenure.replace_onnxruntime()  # a child process gets here through its path alone
