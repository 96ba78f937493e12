"""Readers of model files. Each turns its format into a `Source`."""
