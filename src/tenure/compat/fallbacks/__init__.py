"""What inference code imports from onnxruntime's tools, for when those are not installed."""
