"""Schemas for operators that ONNX has none for, read from their definitions' signatures.

After the patch come the inputs by position, and the attributes by keyword:

    @spells("QuickGelu")
    def quick_gelu(patch: Patch, x: Real, *, alpha: float = 1.702) -> ir.Value: ...

An input's annotation lists its dtypes, and one of `None` alone is refused. An attribute's gives its
type or, as a `Literal`, the values that are supported. `**others: Annotated[Any, "Gemm"]` takes the
attributes of that standard operator, and `num_outputs` counts the outputs up to the last in use.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, Union, get_args, get_origin

import numpy as np
import onnx
import onnx_ir as ir

from tenure.core.dtypes import FLOAT32, FLOAT64, INT32, INT64, NARROW_FLOATS, UINT8, DType
from tenure.core.errors import InvalidGraph
from tenure.graph.definitions.table import Results, Unsupported, defines
from tenure.graph.facts import about, dtype, facts, is_used, operand
from tenure.graph.patch import Patch

Function = TypeVar("Function", bound=Callable[..., ir.Value | Results])

DOMAIN = "com.microsoft"

_WIDENED, _POSITIVE = "widened", "positive"
_FLOATS = (FLOAT32, *NARROW_FLOATS)

# A narrow float arrives as float32, and then the node's float32 results are rounded to its type.
Real: TypeAlias = Annotated[ir.Value, _FLOATS, _WIDENED]
AnyReal: TypeAlias = Annotated[ir.Value, (*_FLOATS, FLOAT64), _WIDENED]
# A float that arrives as it is: a table or a cache, which is too large to convert for each run.
Stored: TypeAlias = Annotated[ir.Value, _FLOATS]
Byte: TypeAlias = Annotated[ir.Value, (UINT8, np.dtype(np.int8))]
Packed: TypeAlias = Annotated[ir.Value, (UINT8,)]
Int32: TypeAlias = Annotated[ir.Value, (INT32,)]
Int64: TypeAlias = Annotated[ir.Value, (INT64,)]
Index: TypeAlias = Annotated[ir.Value, (INT32, INT64)]

Count: TypeAlias = Annotated[int, _POSITIVE]


class Malformed(Exception):
    """The node breaks the rules of its operator, whatever the sizes of its inputs."""


def spells(*names: str, domain: str = DOMAIN) -> Callable[[Function], Function]:
    """Register a definition, which returns a value, one per output, or None to keep the node."""

    def register(function: Function) -> Function:
        _, *parameters = inspect.signature(function).parameters.values()

        @defines(*(f"{domain}::{name}" if domain else name for name in names))
        def define(node: ir.Node, patch: Patch) -> Results:
            try:
                return _decompose(node, patch, function, parameters)
            except Malformed as cause:
                raise InvalidGraph(f"{about(node).origins[0]} is malformed: {cause}") from None
            except OverflowError:
                message = f"{about(node).origins[0]} needs sizes of over 64 bits"
                raise InvalidGraph(message) from None

        return function

    return register


def _decompose(
    node: ir.Node,
    patch: Patch,
    function: Callable[..., ir.Value | Results],
    parameters: Sequence[inspect.Parameter],
) -> Results:
    attributes = _attributes(node, parameters)
    inputs: list[ir.Value | None] = []
    result_types: list[DType] = []
    for value, is_widened in _inputs(node, parameters):
        if value is not None and is_widened:
            result_types.append(dtype(value))
            value = patch.as_type(value, FLOAT32) if dtype(value) in NARROW_FLOATS else value
        inputs.append(value)
    if (returned := function(patch, *inputs, **attributes)) is None:
        return None
    given = [returned] if isinstance(returned, ir.Value) else returned
    results: list[ir.Value | None] = []
    for position, output in enumerate(node.outputs):
        result = given[position] if position < len(given) else None
        if result is None and is_used(output):
            raise Unsupported(f"its output number {position + 1} is not supported")
        if result is not None and result_types and facts(result).dtype == FLOAT32:
            result = patch.as_type(result, result_types[0])
        results.append(result)
    return results


def _inputs(
    node: ir.Node, parameters: Sequence[inspect.Parameter]
) -> Iterator[tuple[ir.Value | None, bool]]:
    """Check each input against its parameter, and yield it with whether to widen it."""
    formal = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    if variadic := [p for p in parameters if p.kind is p.VAR_POSITIONAL]:
        formal += variadic * (len(node.inputs) - len(formal))
    if any(value is not None for value in node.inputs[len(formal) :]):
        raise Malformed(f"it has {len(node.inputs)} inputs, but takes at most {len(formal)}")
    for position, parameter in enumerate(formal):
        value, (kind, *others) = operand(node, position), _alternatives(parameter.annotation)
        dtypes, *marks = get_args(kind)[1:] or [None]
        if value is None:
            if NoneType not in (kind, *others):
                raise Malformed(f"its input {parameter.name!r} is missing")
        elif kind is NoneType:
            raise Unsupported(f"its input {parameter.name!r} is not supported")
        elif facts(value).dtype is None:
            raise Malformed(f"its input {parameter.name!r} is not a tensor")
        elif dtypes and dtype(value) not in dtypes:
            allowed = " or ".join(map(str, dtypes))
            raise Malformed(f"its input {parameter.name!r} is {dtype(value)}, not {allowed}")
        yield value, _WIDENED in marks


def _attributes(node: ir.Node, parameters: Sequence[inspect.Parameter]) -> dict[str, Any]:
    given = {name: value for name, value in about(node).attributes.items() if not _is_empty(value)}
    formal = {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}
    if "num_outputs" in formal:
        used = [position for position, output in enumerate(node.outputs) if is_used(output)]
        given["num_outputs"] = max(used, default=0) + 1
    for name, parameter in formal.items():
        if name in given:
            _check_attribute(name, given[name], _alternatives(parameter.annotation)[0])
        elif parameter.default is parameter.empty:
            raise Malformed(f"its attribute {name!r} is missing")
    standards = [get_args(p.annotation)[1] for p in parameters if p.kind is p.VAR_KEYWORD]
    shared = {name for other in standards for name in onnx.defs.get_schema(other).attributes}
    if unknown := sorted(given.keys() - formal.keys() - shared):
        raise Unsupported(f"its attribute {unknown[0]!r} is not supported")
    return given


def _check_attribute(name: str, value: Any, kind: Any) -> None:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        if type(value) is not type(arguments[0]) or value not in arguments:
            raise Unsupported(f"{name}={value!r} is not supported, only {list(arguments)}")
    elif not isinstance(value, arguments[0] if origin is Annotated else origin or kind):
        raise Malformed(f"its attribute {name}={value!r} has the wrong type")
    elif origin is tuple:
        for element in value:
            _check_attribute(name, element, arguments[0])
    elif _POSITIVE in arguments and value < 1:
        raise Malformed(f"its attribute {name!r} must be positive, but is {value}")


def _is_empty(value: object) -> bool:
    return isinstance(value, tuple) and not value


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = get_origin(annotation) in (Union, UnionType)
    return get_args(annotation) if is_union else (annotation or NoneType,)
