"""Registers users' NumPy functions as operators."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tenure import ops
from tenure.core.dtypes import CODES, STRING, Array, DType
from tenure.core.errors import Fail, InvalidArgument
from tenure.core.locks import ProcessLock
from tenure.core.system.imports import atomic_import
from tenure.ops.registry import reference
from tenure.plan.functions import FunctionId

_RESERVED_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", ops.OWN_DOMAIN)
_CONTRIB_DOMAIN = "com.microsoft"  # the one open domain with operators that only planning knows
_registering = ProcessLock()
_traits: dict[tuple[str, str], object] = {}


def register_operator(
    domain: str,
    name: str,
    function: Callable[..., Any],
    *,
    dtypes: Sequence[DTypeLike | None] | None = None,
    pure: bool = False,
) -> None:
    """Run the nodes of this domain and name on `function`, in all sessions that load afterwards.

    `function` takes read-only inputs by position, with None for an omitted one, and attributes by
    keyword. It returns an array, or a tuple of one for each output. `dtypes` lists the outputs'
    types, and None stands for that of the first input. Only a `pure` function, whose results
    follow from its arguments alone, may be run at load and once for several equal nodes.
    """
    if not (isinstance(domain, str) and isinstance(name, str) and callable(function)):
        raise TypeError("an operator is a domain, a name and a function, in that order")
    if not isinstance(dtypes, list | tuple | None):
        raise TypeError(f"dtypes is a list with one type for each output: try [{dtypes!r}]")
    if domain in _RESERVED_DOMAINS:
        raise InvalidArgument(f"the domain {domain!r} is reserved. Choose one of your own.")
    operator = _UserOperator(function, dtypes and [*map(_declared, dtypes)])
    with _registering.held():
        if _is_taken(domain, name):
            raise InvalidArgument(f"there already is an operator {domain}::{name}")
        _traits[domain, name] = None if pure else operator.traits
        rule = operator.output_dtypes if dtypes else None
        reference(name, domain=domain, since=0, deterministic=pure, dtypes=rule)(operator)


def traits_of(calls: Iterable[FunctionId]) -> list[object] | None:
    """What planning learns from the custom operators among these calls, for a cache key.

    The result is None if one is pure, since a plan may then hold results of the function itself.
    """
    kinds = sorted(_traits.keys() & {(call.domain, call.name) for call in calls})
    return [(kind, _traits[kind]) for kind in kinds] if all(map(_traits.get, kinds)) else None


def _is_taken(domain: str, name: str) -> bool:
    if ops.find(domain, name, 2**31):
        return True
    if domain != _CONTRIB_DOMAIN:
        return False
    with atomic_import():
        from tenure.graph.definitions import DEFINITIONS
        from tenure.graph.shapes import COLLECTIVES

    return f"{domain}::{name}" in DEFINITIONS.keys() | COLLECTIVES.keys()


class _UserOperator:
    """Calls a user's function. Arrays are copied both ways, since it may keep them."""

    def __init__(self, function: Callable[..., Any], dtypes: Sequence[DType | None] | None) -> None:
        self._function, self._dtypes = function, dtypes
        try:
            parameters = [*inspect.signature(function).parameters.values()]
        except ValueError:  # as for many functions that are written in C
            parameters = []
        by_position = Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD
        names = {p.name for p in parameters if p.kind not in by_position}
        self._takes_count = "num_outputs" in names
        # The registry refuses, at load, an attribute that is not a keyword of this signature.
        self.__signature__ = inspect.Signature(
            [Parameter(name, Parameter.KEYWORD_ONLY) for name in names | {"num_outputs"}]
            + [p for p in parameters if p.kind is Parameter.VAR_KEYWORD]
        )
        self.traits = sorted(map(str, self.__signature__.parameters.values())), dtypes

    def output_dtypes(self, inputs: Sequence[DType | None], _: object) -> list[DType | None]:
        first = inputs[0] if inputs else None
        return [first if dtype is None else dtype for dtype in self._dtypes or ()]

    def __call__(self, *inputs: Any, num_outputs: int, **attributes: Any) -> tuple[Array, ...]:
        keywords = {name: _read_only(value) for name, value in attributes.items()}
        keywords |= {"num_outputs": num_outputs} if self._takes_count else {}
        returned = self._function(*map(_read_only, inputs), **keywords)
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) < num_outputs:
            raise Fail(f"the function gave {len(results)} results for {num_outputs} outputs")
        given = [getattr(value, "dtype", None) for value in inputs]
        expected = self.output_dtypes(given, attributes) or given[:1] * num_outputs
        return tuple(map(_checked, range(num_outputs), results, chain(expected, repeat(None))))


def _declared(given: DTypeLike | None) -> DType | None:
    if given is None:
        return None
    dtype = np.dtype(given)
    if dtype.kind in "UT":
        return STRING
    if dtype not in CODES:
        raise InvalidArgument(f"ONNX has no element type for {dtype}")
    return dtype


def _read_only(value: Any) -> Any:
    match value:
        case np.ndarray():
            copy = value.copy()
            copy.flags.writeable = False
            return copy
        case list() | tuple():
            return type(value)(map(_read_only, value))
        case dict():
            return {key: _read_only(item) for key, item in value.items()}
    return value


def _checked(position: int, result: object, dtype: DType | None) -> Array:
    if not isinstance(result, np.ndarray | np.generic):
        raise Fail(f"the function's result {position} is a {type(result).__name__}, not an array")
    array = np.array(result, STRING if result.dtype.kind in "UT" else None, order="C")
    if dtype is None:
        raise Fail(f"the type of the function's result {position} must be given in dtypes=[...]")
    if array.dtype != dtype:
        raise Fail(
            f"the function's result {position} is {array.dtype}, not {dtype}. Convert it, or "
            "declare its type with dtypes=[...]: by default it is that of the first input."
        )
    if dtype == STRING and not all(isinstance(item, str) for item in array.flat):
        raise Fail(f"the function's result {position} holds objects other than str")
    return array
