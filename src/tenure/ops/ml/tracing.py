"""Lets one function be both an operator's reference and its spelling in other operators.

Called with arrays, it computes. Called with stand-ins, which `graph/definitions/ml.py` provides,
its arithmetic on them becomes nodes, and the tables that it builds from attributes become
constants. Such a function reads no element or size of an input, and never mixes dtypes.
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
    """Like `reference`, for a function that takes stand-ins too."""
    TRACEABLE.add(f"{domain}::{name}")
    return reference(name, since=since, domain=domain, choices=choices)


def apply(operator: str, *inputs: Array, **attributes: Any) -> Array:
    """The first output of another operator, in its newest form."""
    if stand_ins := [x for x in inputs if isinstance(x, StandIn)]:
        return stand_ins[0].apply(operator, *inputs, **attributes)
    domain, _, name = operator.rpartition("::")
    found = find(domain, name, sys.maxsize)
    assert found is not None
    results: list[Array] = found(inputs, attributes, 1)
    return results[0]


@reference("Features", domain=OWN_DOMAIN)
def features(x: Array, *, count: int, spare: int = 0, matrix: int = 0) -> Array:
    """The `count` features along the last axis, after which `spare` allows more.

    With `matrix`, the input is one row or a list of them, and the result is a list.
    """
    if x.ndim < 1 or (matrix and x.ndim > 2):
        raise ValueError(f"it takes rows of features, but its input has shape {x.shape}")
    if x.shape[-1] < count or (x.shape[-1] > count and not spare):
        raise ValueError(f"it takes {count} features, but its input has shape {x.shape}")
    return x[None, :count] if matrix and x.ndim == 1 else x[..., :count]


def rows(x: Array, count: int, *, spare: bool = False) -> Array:
    """A matrix of `count` columns. The reshape tells a plan so even if `x` has no known rank."""
    return apply("tenure::Features", x, count=count, spare=int(spare), matrix=1).reshape(-1, count)
