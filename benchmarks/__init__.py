"""Tenure's measured claims, each beside its target. Run them with `python -m benchmarks`."""
