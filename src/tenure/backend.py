"""ONNX's standard backend interface."""
