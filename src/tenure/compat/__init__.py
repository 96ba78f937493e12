"""Makes `import onnxruntime` give Tenure.

The folder `path` holds a package of that name. It goes first on `sys.path`, which children of
`multiprocessing` copy, and on PYTHONPATH, which other children inherit. So nothing runs in a child
until it imports the package, and a user's `sitecustomize` is left alone.
"""

import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from tenure.compat.tools import find_tool, forget_installed_package
from tenure.core.system.files import PATH_SEPARATOR
from tenure.core.system.imports import atomic_import
from tenure.core.system.process import environment

if TYPE_CHECKING:
    from importlib.metadata import Distribution, DistributionFinder

_NAME = "onnxruntime"
_HERE = Path(__file__).absolute().parent
_PATH = str(_HERE / "path")


def replace_onnxruntime() -> None:
    """Make `import onnxruntime` give Tenure, here and in child processes. Call this first."""
    present = getattr(sys.modules.get(_NAME), "__file__", None)
    if present and not Path(present).is_relative_to(_PATH):
        warnings.warn(
            "onnxruntime is already imported, and the modules that imported it keep using it. "
            "Call tenure.replace_onnxruntime() before importing them.",
            RuntimeWarning,
            stacklevel=2,
        )
        forget_installed_package()
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if _PATH not in sys.path[:1]:
        sys.path.insert(0, _PATH)
    inherited = text.split(PATH_SEPARATOR) if (text := environment.get("PYTHONPATH")) else []
    environment["PYTHONPATH"] = PATH_SEPARATOR.join(dict.fromkeys([_PATH, *inherited]))


class _Finder:
    """Finds the package however `sys.path` is rearranged, its tools, and its metadata."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == _NAME:
            return PathFinder.find_spec(name, [_PATH])
        return find_tool(name) if name.startswith(f"{_NAME}.") else None

    @staticmethod
    def find_distributions(context: "DistributionFinder.Context") -> Iterator["Distribution"]:
        # Kept off the path, and out of listings, where pip would take it for an installation.
        if context.name == _NAME:
            with atomic_import():
                from importlib.metadata import PathDistribution

            yield PathDistribution(_HERE / "distribution")
