"""Tenure: a runtime for ONNX models that generates its own machine code."""

__version__ = "0.1.0"
