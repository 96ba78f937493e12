"""The classes, functions and errors of onnxruntime's extension module."""

from tenure import *  # noqa: F403
from tenure.compat.tools import native_helper
from tenure.errors import *  # noqa: F403

__getattr__ = native_helper
