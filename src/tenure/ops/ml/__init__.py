"""The operators of `ai.onnx.ml`, and those of `com.microsoft` that scikit-learn's models use.

Where the standard is vague, they do what onnxruntime does.
"""

DOMAIN = "ai.onnx.ml"
