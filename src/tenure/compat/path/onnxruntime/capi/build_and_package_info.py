"""The version and package name, as in a build of onnxruntime without CUDA."""

from tenure import get_version_string

__version__ = get_version_string()
package_name = "onnxruntime"
