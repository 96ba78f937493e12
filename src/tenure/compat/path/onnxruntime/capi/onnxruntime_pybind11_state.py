"""The classes, functions and errors of onnxruntime's extension module."""

from tenure import *  # noqa: F403
from tenure.errors import *  # noqa: F403
