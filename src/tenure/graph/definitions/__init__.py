"""Operators that are spelled in others as soon as they are met, with a file for each family."""

from tenure.core.families import import_families
from tenure.graph.definitions.table import DEFINITIONS, Unsupported

__all__ = ["DEFINITIONS", "Unsupported"]

import_families(__name__)
