"""From a file to a simplified graph: loading, validation, symbolic shapes and rewrites."""

from tenure.ops.registry import load_families

load_families()  # planning needs every operator, and some of its tables are made from theirs
