"""Tables that are filled by decorators, with a file for each family of entries."""

import importlib
import pkgutil
import sys


def import_families(package: str) -> None:
    """Import every module of a package, in the order of their names."""
    for module in pkgutil.walk_packages(sys.modules[package].__path__, f"{package}."):
        importlib.import_module(module.name)
