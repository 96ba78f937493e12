"""Closed-form output shapes, for the operators that kernels implement.

A rule also states, as requirements, all that a kernel relies on to stay within its buffers. A
requirement must follow from the operator and earlier guards alone, never from the plan's example.
Operators without a rule get the guess of ONNX's inference, which is checked when they have run.
"""

from tenure.core.families import import_families
from tenure.graph.shapes.collectives import COLLECTIVES
from tenure.graph.shapes.rule import RULES

__all__ = ["COLLECTIVES", "RULES"]

import_families(__name__)
