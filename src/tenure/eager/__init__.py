"""Tensors and operators that compute at once, without a model."""
