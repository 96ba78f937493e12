"""The inner modules that libraries import from, though onnxruntime does not document them."""

from . import _pybind_state as _pybind_state
from . import build_and_package_info as build_and_package_info
from . import onnxruntime_inference_collection as onnxruntime_inference_collection
from . import onnxruntime_pybind11_state as onnxruntime_pybind11_state
