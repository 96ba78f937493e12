"""onnxruntime's tools: those of an installed package, or else the parts that inference imports.

The tools are Python that imports `onnxruntime` for its sessions, so they run on Tenure.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from tenure.core.system.imports import atomic_import
from tenure.core.system.process import environment

_SUBPACKAGES = ("datasets", "quantization", "tools", "transformers")
_FALLBACKS = Path(__file__).absolute().with_name("fallbacks")
# The real extension module goes by another name, so that no import reaches its sessions.
_EXTENSION = f"{__name__}.onnxruntime_pybind11_state"


def find_tool(name: str) -> ModuleSpec | None:
    """The spec of a submodule of `onnxruntime`, or None to leave it to Python's own finders."""
    parts = name.split(".")[1:]
    if parts[0] not in _SUBPACKAGES:
        return None
    parents = parts[:-1]
    if installed := _installed_package():
        return None if parents else PathFinder.find_spec(name, [str(installed)])
    fallback = PathFinder.find_spec(name, [str(_FALLBACKS.joinpath(*parents))])
    return fallback or ModuleSpec(name, _MissingTool(name, ""))


def native_helper(name: str) -> Any:
    """A function of the installed extension module that quantises arrays. It runs no model."""
    if name.startswith("quantize_") and (extension := _installed_extension()):
        return getattr(extension, name)
    raise AttributeError(f"Tenure's stand-in for onnxruntime's extension module has no {name!r}")


def forget_installed_package() -> None:
    """Undo the import of onnxruntime, but keep its extension module, which loads only once."""
    if extension := sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state"):
        sys.modules[_EXTENSION] = extension
    for name in [name for name in [*sys.modules] if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]


def refuse_tool(name: str) -> NoReturn:
    raise ModuleNotFoundError(
        f"{name} is not part of Tenure, which takes onnxruntime's tools from the real package. "
        "Install onnxruntime beside Tenure; sessions will still be Tenure's.",
        name="onnxruntime",
    )


class _MissingTool(SourceFileLoader):
    """A loader that refuses the import. Raising in the finder would break `find_spec` too."""

    def exec_module(self, module: ModuleType) -> NoReturn:
        refuse_tool(self.name)


def _installed_package() -> Path | None:
    """The folder that `import onnxruntime` would find without the replacement."""
    others = [entry for entry in sys.path if not Path(entry).match("tenure/compat/path")]
    spec = PathFinder.find_spec("onnxruntime", others)
    return Path(spec.origin).parent if spec and spec.origin else None


def _installed_extension() -> ModuleType | None:
    if _EXTENSION in sys.modules:
        return sys.modules[_EXTENSION]
    installed = _installed_package()
    spec = installed and PathFinder.find_spec(_EXTENSION, [str(installed / "capi")])
    if not spec or not spec.loader:
        return None
    # It reports to Microsoft as it loads, and `disable_telemetry_events` does not reach it.
    environment.setdefault("ORT_DISABLE_TELEMETRY", "1")
    with atomic_import():
        extension = module_from_spec(spec)
        spec.loader.exec_module(extension)
        sys.modules[_EXTENSION] = extension
    return extension
