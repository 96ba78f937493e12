"""The object behind `Context.ops`."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

from tenure.core.errors import InvalidArgument
from tenure.core.system.imports import atomic_import
from tenure.eager.tensors import Dispatcher, Tensor
from tenure.plan.functions import FunctionId


class _UnknownOperator(InvalidArgument, AttributeError):
    """The error for an unknown operator. It is an `AttributeError` so that `hasattr` works."""


class Operators:
    """ONNX's operators as methods. A call gives a tensor, or a list if there are several outputs.

    The form is `Name(*inputs, device=None, num_outputs=None, timeout=None, **attributes)`.
    """

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher

    def __getattr__(self, name: str) -> Callable[..., Any]:
        with atomic_import():
            from tenure.graph.one_node import is_operator

        if not is_operator(name):
            raise _UnknownOperator(f"ONNX has no operator {name!r}")
        callee = FunctionId("", name)

        def operator(self: Operators, *inputs: Any, **keywords: Any) -> Tensor | list[Tensor]:
            results = self._dispatcher.call(callee, {}, inputs, keywords)
            return results[0] if len(results) == 1 else results

        setattr(Operators, name, operator)  # so that the next use is a plain method call
        return MethodType(operator, self)
