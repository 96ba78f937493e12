"""What a provider is. This contract is provisional: it may change between releases."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import TYPE_CHECKING, ClassVar

from tenure.core.errors import Internal

if TYPE_CHECKING:
    import onnx_ir as ir

    from tenure.plan.device_memory import DeviceKind, DeviceMemory
    from tenure.plan.steps import Function, PrivateStep
    from tenure.providers.partition_builder import PartitionBuilder


class Provider(ABC):
    """One instance serves one context. It gets no call after `close`, which comes exactly once."""

    name: ClassVar[str]
    # If so, and it is the first provider, float16 and bfloat16 nodes compute in float32.
    widens_narrow_floats: ClassVar[bool] = False
    default_options: ClassVar[Mapping[str, str]] = MappingProxyType({})
    # One that computes outside the host's memory has both. Its option `device_id` says where.
    device_kind: ClassVar[DeviceKind | None] = None
    memory: DeviceMemory | None = None

    @classmethod
    def obstacle(cls, options: Mapping[str, str]) -> str | None:
        """Why it cannot be used here with these options. A session then warns, and does without."""
        return None

    @classmethod
    def devices(cls, options: Mapping[str, str]) -> Mapping[int, int | None]:
        """The ids of its devices, each with its memory limit, if it has a `device_kind`."""
        return {}

    def __init__(self, options: Mapping[str, str]) -> None:
        self.options = dict(options)

    @abstractmethod
    def refusal(self, node: ir.Node) -> str | None:
        """Why this provider does not run the node, or None if it does."""

    def claim(self, nodes: Sequence[ir.Node]) -> Iterable[Sequence[ir.Node]]:
        """Sets of nodes to lower together, out of those that no earlier provider holds.

        A set is granted whole, or not at all if any of its nodes is already held.
        """
        return [[node] for node in nodes if self.refusal(node) is None]

    @abstractmethod
    def lower(self, nodes: Sequence[ir.Node], draft: PartitionBuilder) -> None:
        """Add the steps for one granted set, and say where its outputs are."""

    def load(self, step: PrivateStep) -> AbstractContextManager[Function]:
        """Ready a step that `lower` added as its own. It exits before `close`."""
        raise Internal(f"{self.name} added a private step, but cannot load one")

    def close(self) -> None:  # noqa: B027  # most providers hold nothing
        """Release what the provider holds."""
