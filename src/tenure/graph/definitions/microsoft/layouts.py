"""Operators that onnxruntime writes for one machine, and that mean nothing on another."""

import onnx_ir as ir

from tenure.core import errors
from tenure.graph.definitions.table import Results, defines
from tenure.graph.facts import about
from tenure.graph.patch import Patch

_OPERATORS = {
    "com.microsoft.nchwc": """AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool ReorderInput
        ReorderOutput Upsample""",
    "com.ms.internal.nhwc": """AveragePool BatchNormalization Conv ConvTranspose DepthToSpace
        GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample InstanceNormalization LRN LpPool
        MaxPool MaxUnpool QLinearAveragePool QLinearConv QLinearConvTranspose Resize
        SpaceToDepth""",
    "com.microsoft": "EPContext NhwcFusedConv",
}


@defines(*(f"{domain}::{name}" for domain, names in _OPERATORS.items() for name in names.split()))
def refuse(node: ir.Node, patch: Patch) -> Results:
    """Refuse the model at once, since a list of all such nodes would tell the user no more."""
    raise errors.NotImplemented(
        f"{about(node).origins[0]} of the domain {node.domain!r} is tied to the CPU or the device "
        "on which onnxruntime saved this file. Load the original model, or save it on the CPU "
        "with graph_optimization_level=ORT_ENABLE_EXTENDED."
    )
