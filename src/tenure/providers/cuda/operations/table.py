"""The table of GPU operations: functions of PyTorch tensors, described by their signatures.

Positional parameters are the node's first inputs. Later inputs, such as a shape or axes, stay on
the host, since the shape rule has read them. A keyword is a field of the node's `Geometry` or else
an attribute, the `gpu`, or the `dtype`, `shape` or `shapes` of the results. An operation never
writes to an input, and is not called if its results are empty.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence, Set
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import onnx_ir as ir

from tenure.core.dtypes import DType
from tenure.core.sizes import Shape
from tenure.providers.cuda.dtypes import DTYPES

Compute: TypeAlias = Callable[..., Any]
Refusal: TypeAlias = Callable[[ir.Node], str | None]
C = TypeVar("C", bound=Compute)


class Operation(NamedTuple):
    """How the GPU computes one operator."""

    compute: Compute
    dtypes: Set[DType]  # the dtypes that its first input may have
    arity: int | None = None  # how many inputs it reads, if not all
    keywords: tuple[str, ...] = ()
    refusal: Refusal = lambda _: None
    # It also computes these operators if they follow it in this order, and if it `takes` the shape
    # of their other operands. It gets those after the node's own inputs.
    absorbs: Sequence[str] = ()
    takes: Callable[[ir.Node, Shape], bool] = lambda *_: False
    # For the memory limit: how many tensors it holds at once besides its inputs and results, each
    # as large as the largest of those, in float32 or wider. Larger needs use `gpu.reserving`.
    temporaries: int = 0

    @property
    def is_variadic(self) -> bool:
        return "shapes" in self.keywords

    def bind(self, keywords: Mapping[str, Any], **offered: Any) -> partial[Any]:
        """Bind `compute` to `keywords`, and to those of the `offered` that it takes."""
        wanted = {name: value for name, value in offered.items() if name in self.keywords}
        return partial(self.compute, **keywords, **wanted)


OPERATIONS: dict[str, Operation] = {}


def operation(*operators: str, on: Set[DType] = DTYPES, **traits: Any) -> Callable[[C], C]:
    def register(compute: C) -> C:
        parameters = inspect.signature(compute).parameters.values()
        kinds = [parameter.kind for parameter in parameters]
        takes_all = inspect.Parameter.VAR_POSITIONAL in kinds
        arity = None if takes_all else kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)
        keywords = tuple(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        entry = Operation(compute, on, arity, keywords, **traits)
        OPERATIONS.update(dict.fromkeys(operators, entry))
        return compute

    return register


def as_in_torch(on: Set[DType], **functions: Compute) -> None:
    """Register operators without attributes that map directly to PyTorch functions."""
    OPERATIONS.update({name: Operation(function, on) for name, function in functions.items()})
