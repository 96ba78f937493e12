"""What exists only to match onnxruntime: its tree of modules, and the hook that imports it."""
