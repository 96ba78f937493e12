"""A fallback for `onnxruntime.transformers`."""
