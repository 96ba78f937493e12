"""Benchmarks of Tenure's claims, each with its target. Run them with `python -m benchmarks`."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it on import, here and in children
