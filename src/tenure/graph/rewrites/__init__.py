"""Rules that propose a better form for a node. `graph.simplify` applies them."""

from tenure.core.families import import_families
from tenure.graph.rewrites.rule import REWRITES, Declined, Purpose

__all__ = ["REWRITES", "Declined", "Purpose"]

import_families(__name__)
