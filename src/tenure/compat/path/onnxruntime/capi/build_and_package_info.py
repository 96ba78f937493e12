"""As in a build without CUDA."""

from tenure import get_version_string

__version__ = get_version_string()
package_name = "onnxruntime"
