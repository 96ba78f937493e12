"""Removing an Expand that does not change its input's shape."""

import onnx_ir as ir

from tenure.core.dtypes import INT64
from tenure.graph.definitions.table import Results, defines
from tenure.graph.facts import facts, read_sizes
from tenure.graph.patch import Patch


@defines("Expand")
def expand_to_its_own_shape(node: ir.Node, patch: Patch) -> Results:
    """Remove the node early, so that its readers can be recognised as repeats of earlier nodes.

    PyTorch expands a mask before each NonZero, and each that stays would bind sizes of its own.
    """
    match node.inputs:
        case [ir.Value() as x, ir.Value() as asked] if facts(x).shape is not None:
            is_list = (facts(asked).dtype, len(facts(asked).shape or ())) == (INT64, 1)
            return [x] if is_list and read_sizes(asked) == facts(x).shape else None
    return None
