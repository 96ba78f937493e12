"""The same module as `tenure.backend`."""

import importlib
import sys

sys.modules[__name__] = importlib.import_module("tenure.backend")
