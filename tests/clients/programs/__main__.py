"""What a user of each library would write.

`python -m tests.clients.programs MODULE:PROGRAM ENGINE FOLDER` saves a program's results there.
"""

import pkgutil
import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    program, engine, folder = sys.argv[1:]
    if engine != "onnxruntime":
        import tenure

        tenure.replace_onnxruntime()
    if engine == "tenure-alone":  # as if the real package were not installed
        assert tenure.compat.tools._installed_package()
        tenure.compat.tools._installed_package = lambda: None
    results = pkgutil.resolve_name(f"tests.clients.programs.{program}")(Path(folder))
    np.savez(Path(folder, "results.npz"), **results)
