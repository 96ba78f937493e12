"""The working graph: symbolic shapes, inference, constant folding and rewrites."""

from tenure.ops.registry import load_families

load_families()  # planning needs every operator, and builds tables from the registry
