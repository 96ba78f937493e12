"""Reads, checks and saves ONNX files."""
