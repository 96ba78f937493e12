"""Rules that propose a better spelling for a node. `graph.simplify` applies them."""

from tenure.graph.rewrites import (  # noqa: F401  # importing a family registers it
    activations,
    attention,
    expansions,
    layout,
    norms,
)
from tenure.graph.rewrites.rule import REWRITES, Declined, Patch, Purpose

__all__ = ["REWRITES", "Declined", "Patch", "Purpose"]
