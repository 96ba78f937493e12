"""The reference provider, which takes every node that no other provider claims.

Its methods import lazily, so that a warm start imports no ONNX. The planner has loaded those
modules by the time it calls them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tenure.providers.contract import Provider

if TYPE_CHECKING:
    import onnx_ir as ir

    from tenure.providers.partition_builder import PartitionBuilder


class ReferenceProvider(Provider):
    """Runs nodes one by one on the NumPy operators."""

    name = "ReferenceExecutionProvider"

    def refusal(self, node: ir.Node) -> str | None:
        from tenure.graph.facts import about, kind
        from tenure.graph.shapes import COLLECTIVES

        if kind(node) in COLLECTIVES:
            return None
        details = about(node)
        if details.operator is None:
            return f"Tenure does not implement this operator at opset {details.opset}"
        return details.operator.refusal(details.attributes)

    def lower(self, nodes: Sequence[ir.Node], draft: PartitionBuilder) -> None:
        from tenure.graph.facts import kind
        from tenure.graph.shapes import COLLECTIVES

        for node in nodes:
            if operation := COLLECTIVES.get(kind(node)):
                draft.add_collective(node, operation)
            else:
                draft.add_host(node)
