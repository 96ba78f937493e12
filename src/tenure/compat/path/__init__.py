"""The folder that `replace_onnxruntime` puts on the path."""
