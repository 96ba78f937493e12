"""Decomposing classical models, by running their reference operators on stand-ins for arrays."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.lib.mixins import NDArrayOperatorsMixin

from tenure.core.dtypes import BOOL, CODES, INT64, DType
from tenure.core.errors import InvalidGraph
from tenure.graph import schemas
from tenure.graph.definitions.table import Results, defines
from tenure.graph.facts import about, dtype, facts, operands, shape
from tenure.graph.patch import Patch
from tenure.ops.ml.tracing import TRACEABLE, StandIn

_UFUNCS = {
    "absolute": "Abs",
    "add": "Add",
    "bitwise_or": "Or",
    "divide": "Div",
    "equal": "Equal",
    "exp": "Exp",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
    "isnan": "IsNaN",
    "less": "Less",
    "log": "Log",
    "matmul": "MatMul",
    "maximum": "Max",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "sign": "Sign",
    "sqrt": "Sqrt",
    "subtract": "Sub",
    "tanh": "Tanh",
}


@defines(*TRACEABLE)
def trace(node: ir.Node, patch: Patch) -> Results:
    operator, attributes = about(node).operator, about(node).attributes
    if operator is None or operator.refusal(attributes):
        return None
    if node.op_type == "ArrayFeatureExtractor" and facts(operands(node)[0]).shape is None:
        return None  # this is the only operator that needs its input's rank
    with _as_invalid_graph(node):
        _output_types(node)
        inputs = [Traced(patch, value) for value in operands(node)]
        return [result.value for result in operator(inputs, attributes, len(node.outputs))]


@defines("ai.onnx.ml::DictVectorizer")
def type_dict_vectorizer(node: ir.Node, patch: Patch) -> Results:
    attributes = about(node).attributes
    keys = attributes.get("string_vocabulary") or attributes.get("int64_vocabulary")
    with _as_invalid_graph(node):
        (element,) = _output_types(node)
        if not keys:
            raise ValueError("it has no vocabulary")
    values = patch.op("tenure::Entries", *operands(node), keys=keys, to=CODES[element])
    return [patch.reshape(values, (1, len(keys)))]


def _output_types(node: ir.Node) -> Sequence[Any]:
    """Check the types of a node's inputs and attributes, and infer those of its outputs."""
    schema = schemas.schema_of(node)
    return schemas.output_types(node, schema) if schema else ()


@contextmanager
def _as_invalid_graph(node: ir.Node) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidGraph(f"{about(node).origins[0]} is malformed: {error}") from None


class Traced(NDArrayOperatorsMixin, StandIn):
    """A graph value with the array methods that traced operators use. Each adds a node."""

    def __init__(self, patch: Patch, value: ir.Value) -> None:
        if facts(value).dtype is None:  # a container, or the result of a node that was refused
            raise ValueError("its inputs are not tensors whose types suit each other")
        self._patch = patch
        self.value = value

    @property
    def dtype(self) -> DType:
        return dtype(self.value)

    @property
    def shape(self) -> tuple[object, ...]:
        return shape(self.value)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> Any:
        """Add a node. Python numbers among the inputs take the dtype of the arrays beside them."""
        like = next((x.dtype for x in inputs if getattr(x, "dtype", BOOL) != BOOL), self.dtype)
        values = [
            x.value if isinstance(x, Traced) else self._patch.constant(x, getattr(x, "dtype", like))
            for x in inputs
        ]
        return Traced(self._patch, self._patch.op(operator, *values, **attributes))

    def astype(self, to: DType) -> Any:
        return self if to == self.dtype else self.apply("Cast", self, to=CODES[to])

    def reshape(self, *lengths: int) -> Any:
        return self.apply("Reshape", self, _integers(*lengths))

    def sum(self, axis: int, *, keepdims: bool = False) -> Any:
        return self.apply("ReduceSum", self, _integers(axis), keepdims=int(keepdims))

    def max(self, axis: int, *, keepdims: bool = False) -> Any:
        return self.apply("ReduceMax", self, _integers(axis), keepdims=int(keepdims))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **_: Any) -> Any:
        return self.apply(_UFUNCS[ufunc.__name__], *inputs)

    def __array_function__(
        self, function: Callable[..., Any], _: object, arguments: Sequence[Any], __: object
    ) -> Any:
        call: list[Any] = [function.__name__, *arguments]
        match call:
            case "where", *inputs:
                return self.apply("Where", *inputs)
            case "concatenate", parts, axis:
                return self.apply("Concat", *parts, axis=axis)
            case "expand_dims", x, axis:
                return self.apply("Unsqueeze", x, _integers(axis))
            case "take", x, indices, axis:
                return self.apply("Gather", x, _integers(*indices), axis=axis)
            case "split", x, cuts, axis:
                edges = zip([0, *cuts], [*cuts, np.iinfo(INT64).max], strict=True)
                return [self.apply("Slice", x, *map(_integers, (*edge, axis))) for edge in edges]
        raise NotImplementedError(f"{function.__name__} cannot be traced")


def _integers(*numbers: int) -> Any:
    return np.array(numbers, INT64)
