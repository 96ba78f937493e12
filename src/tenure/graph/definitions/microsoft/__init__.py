"""The operators that onnxruntime's optimiser, quantisers and model builders write."""
