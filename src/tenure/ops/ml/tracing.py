"""Tracing, which lets one function be both an operator's reference and its decomposition.

Called with arrays, the function computes. Called with stand-ins from `graph/definitions/ml.py`, its
arithmetic becomes nodes, and the tables that it builds from attributes become constants. Such a
function reads no element or size of an input, and never mixes dtypes.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenure.core.dtypes import Array
from tenure.ops.ml import DOMAIN
from tenure.ops.registry import OWN_DOMAIN, Function, find, reference

TRACEABLE: set[str] = set()


class StandIn(ABC):
    """A graph value that takes the place of an array while a function is traced."""

    @abstractmethod
    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> Array:
        """Add a node to the graph that this value belongs to."""


def traceable(
    name: str,
    *,
    since: int = 1,
    domain: str = DOMAIN,
    choices: Mapping[str, Sequence[object]] | None = None,
) -> Callable[[Function], Function]:
    """Register an operator like `reference`, and mark its function as taking stand-ins too."""
    TRACEABLE.add(f"{domain}::{name}")
    return reference(name, since=since, domain=domain, choices=choices)


def apply(operator: str, *inputs: Array, **attributes: Any) -> Array:
    """Apply the newest version of another operator, and return its first output."""
    if stand_ins := [x for x in inputs if isinstance(x, StandIn)]:
        return stand_ins[0].apply(operator, *inputs, **attributes)
    domain, _, name = operator.rpartition("::")
    found = find(domain, name, sys.maxsize)
    assert found is not None
    results: list[Array] = found(inputs, attributes, 1)
    return results[0]


@reference("Features", domain=OWN_DOMAIN)
def features(x: Array, *, count: int, spare: int = 0, matrix: int = 0) -> Array:
    """Take `count` features along the last axis. More are an error, unless `spare` is set.

    With `matrix`, the input is one row or a matrix, and the result is a matrix.
    """
    if x.ndim < 1 or (matrix and x.ndim > 2):
        raise ValueError(f"it takes rows of features, but its input has shape {x.shape}")
    if x.shape[-1] < count or (x.shape[-1] > count and not spare):
        raise ValueError(f"it takes {count} features, but its input has shape {x.shape}")
    return x[None, :count] if matrix and x.ndim == 1 else x[..., :count]


def rows(x: Array, count: int, *, spare: bool = False) -> Array:
    """View `x` as a matrix of `count` columns. The reshape fixes a rank that may be unknown."""
    return apply("tenure::Features", x, count=count, spare=int(spare), matrix=1).reshape(-1, count)
