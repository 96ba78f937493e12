"""Inference for If, Loop, Scan and SequenceMap, and the simplified graphs of their bodies.

A body inherits the constants and the sizes of the graph around it. What the operator passes to it
can change from call to call, so its shape is a guess, and a guess that fails adds a variant.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from tenure.core.containers import OptionalOf, SequenceOf, ValueType, type_name
from tenure.core.dtypes import BOOL, FLOAT32, INT64
from tenure.core.limits import MAX_AXES
from tenure.core.sizes import Size, symbols
from tenure.frontends.onnx.types import declared
from tenure.graph.deserialise import CAPTURES, bodies_of
from tenure.graph.facts import (
    Guess,
    about,
    facts,
    is_used,
    kind,
    new_value,
    operand,
    read_scalar,
    record,
)
from tenure.graph.model import Graph, variants_of

BODY_NAMES = {
    "If": {"then_branch", "else_branch"},
    "Loop": {"body"},
    "Scan": {"body"},
    "SequenceMap": {"body"},
}
_MAX_DECLARED_ELEMENTS = 2**48  # NumPy refuses even an empty array whose other axes are too long


class Malformed(Exception):
    """The node and its bodies do not fit together."""


class Expected(NamedTuple):
    """The type and shape that a value is expected to have, as far as they are known."""

    type: ValueType | None
    shape: Guess


def check(node: ir.Node) -> None:
    if bodies_of(node).keys() != BODY_NAMES[kind(node)]:
        raise Malformed(f"it needs the graphs {sorted(BODY_NAMES[kind(node)])} as attributes")


def inline_decided_branch(node: ir.Node) -> tuple[list[ir.Node], list[ir.Value]] | None:
    """Insert the taken branch before an If on a constant. Returns its nodes and results."""
    if kind(node) != "If" or (condition := read_scalar(operand(node, 0))) is None:
        return None
    branch = bodies_of(node)["then_branch" if condition else "else_branch"].clone()
    _count(branch.inputs, len(node.inputs) - 1, "inputs")
    _count(branch.outputs, len(node.outputs), "outputs")
    outer = {inner: v for inner, v in zip(branch.inputs, node.inputs[1:], strict=True) if v}
    nodes, results = list(branch), [outer.get(value, value) for value in branch.outputs]
    branch.outputs.clear()
    branch.remove(nodes)
    for inner, value in outer.items():
        inner.replace_all_uses_with(value)
    for value in (value for inner in nodes for value in inner.outputs):
        value.name = value.name and f"{_name(node)}/{value.name}"
    node.prepend(nodes)
    return nodes, results


class Nesting:
    """Simplifies the bodies of one control-flow node, and infers the node's outputs."""

    def __init__(self, node: ir.Node, graph: Graph, simplify: Callable[[Graph], None]) -> None:
        self._node = node
        self._graph = graph
        self._simplify = simplify
        self._attributes = dict(about(node).attributes)
        self._own: int = len(node.inputs) - self._attributes.pop(CAPTURES)
        self._inputs = [self._expected(value) for value in node.inputs[: self._own]]

    def infer(self) -> list[Expected]:
        node = self._node
        forms = {"If": self._if, "Loop": self._loop, "Scan": self._scan, "SequenceMap": self._map}
        results = forms[kind(node)]()
        _count(results, len(node.outputs), "results for the node's outputs")
        about(node).attributes = self._attributes
        self._drop_unused_captures()
        about(node).geometry.captures = self._captures
        return results

    def _drop_unused_captures(self) -> None:
        """Stop passing the captures that no variant reads, such as inlined constants."""
        node, count = self._node, self._captures
        variants = [variant for body in variants_of(node).values() for variant in body]
        kept = [n for n in range(-count, 0) if any(is_used(v.body.inputs[n]) for v in variants)]
        for position, value in enumerate([node.inputs[n] for n in kept], self._own):
            node.replace_input_with(position, value)
        node.resize_inputs(self._own + len(kept))
        for variant in variants:
            inputs = variant.body.inputs
            fed = enumerate([*inputs[: len(inputs) - count], *(inputs[n] for n in kept)])
            variant.inputs = {str(n): v for n, v in fed if is_used(v) or facts(v).binds}

    def _if(self) -> list[Expected]:
        _count(self._inputs, 1, "conditions")
        self._require(self._inputs[0], BOOL, "its condition")
        then, otherwise = self._body("then_branch", []), self._body("else_branch", [])
        _count(otherwise, len(then), "outputs in one branch")
        return [*map(_either, then, otherwise)]

    def _loop(self) -> list[Expected]:
        body, carried = bodies_of(self._node)["body"], self._inputs[2:]
        _count(body.inputs[: len(body.inputs) - self._captures], 2 + len(carried), "inputs")
        for given, dtype in zip(self._inputs, (INT64, BOOL), strict=False):
            self._require(given, dtype, "its trip count or condition")
        ranks = tuple(int(declared(value)[1] not in (None, ())) for value in body.inputs[:2])
        counters = [Expected(INT64, (1,) * ranks[0]), Expected(BOOL, (1,) * ranks[1])]
        # An optional may come back as its content, so the body's declared type wins.
        stated = [declared(value)[0] for value in body.inputs[2:]]
        carried = [
            first._replace(type=type_) if isinstance(type_, OptionalOf) else first
            for first, type_ in zip(carried, stated, strict=False)
        ]
        results = self._body("body", [*counters, *carried])
        if len(results) <= len(carried):
            raise Malformed("its body must give a condition, and each of the carried values")
        self._require(results[0], BOOL, "its body's condition")
        scanned = results[1 + len(carried) :]
        self._attributes |= {"ranks": ranks, "blanks": _empty_outputs(scanned, body)}
        return [*map(_carried, carried, results[1:]), *(_stacked(y, None, 0) for y in scanned)]

    def _scan(self) -> list[Expected]:
        batched, attributes = about(self._node).opset < 9, self._attributes
        values, count = self._inputs[batched:], attributes.get("num_scan_inputs", 0)
        if not 0 < count <= len(values):
            raise Malformed(f"num_scan_inputs is {count}, but it has {len(values)} inputs")
        batch = _length(values[0], 0)
        values = [_without(value, 0) for value in values] if batched else values
        axes = attributes.get("scan_input_axes") or (0,) * count
        _count(axes, count, "scan_input_axes")
        states, length = values[:-count], _length(values[-count], axes[0])
        results = self._body("body", [*states, *map(_without, values[-count:], axes)])
        scanned = results[len(states) :]
        axes = attributes.get("scan_output_axes") or (0,) * len(scanned)
        _count(axes, len(scanned), "scan_output_axes")
        attributes["blanks"] = _empty_outputs(scanned, bodies_of(self._node)["body"])
        outputs = [*map(_carried, states, results)]
        outputs += [_stacked(y, length, axis) for y, axis in zip(scanned, axes, strict=True)]
        return [_stacked(y, batch, 0) for y in outputs] if batched else outputs

    def _map(self) -> list[Expected]:
        elements = [
            given._replace(type=given.type.element) if isinstance(given.type, SequenceOf) else given
            for given in self._inputs
        ]
        return [
            y if y.type is None else y._replace(type=SequenceOf(y.type))
            for y in self._body("body", elements)
        ]

    @property
    def _captures(self) -> int:
        return len(self._node.inputs) - self._own

    def _body(self, name: str, parameters: Sequence[Expected]) -> list[Expected]:
        """Simplify a body, and return its first variant's results in the outer graph's sizes."""
        variants = variants_of(self._node)[name] = [*self._variants(name, parameters)]
        outer = frozenset(variants[0].sizes.inherited)

        def outside(size: Size | None) -> Size | None:
            return size if size is not None and symbols(size) <= outer else None

        results = map(self._expected, variants[0].body.outputs)
        return [Expected(type_, shape and tuple(map(outside, shape))) for type_, shape in results]

    def _variants(self, name: str, parameters: Sequence[Expected]) -> Iterator[Graph]:
        outer, original = self._graph, bodies_of(self._node)[name]
        _count(original.inputs[: len(original.inputs) - self._captures], len(parameters), "inputs")
        scope = f"{outer.scope}{_name(self._node)}.{name}"
        captured = [facts(value) for value in self._node.inputs[self._own :] if value]
        shapes = [shape for _, shape in parameters]
        shapes += [
            s for known in captured for s in (known.shape, known.inner_shape, known.elements)
        ]
        given = [size for shape in shapes for size in shape or () if size is not None]
        for number, example in enumerate(({}, *outer.shared.examples.get(scope, ()))):
            sizes = outer.sizes.for_body(example, *given)
            inner = Graph(
                original.clone(), sizes, outer.shared, f"{scope}#{number}/", outer.depth + 1
            )
            inner.inputs = {str(position): v for position, v in enumerate(inner.body.inputs)}
            for value, (type_, guess) in zip(inner.body.inputs, parameters, strict=False):
                facts(value).type = type_
                inner.guess_shape(value, value.name or "", guess, sure_of_rank=False)
            placeholders = inner.body.inputs[len(parameters) :]
            for value, outside in zip(placeholders, captured, strict=True):
                known = replace(outside, binds=())
                if known.recipe is None and known.elements is None:
                    record(value, known)
                else:
                    inner.replace(value, new_value(known))
            inner.sweep()
            self._simplify(inner)
            yield inner

    @staticmethod
    def _expected(value: ir.Value | None) -> Expected:
        if value is None:
            return Expected(None, None)
        known = facts(value)
        return Expected(known.type, known.shape if known.container is None else known.inner_shape)

    @staticmethod
    def _require(given: Expected, type_: ValueType, subject: str) -> None:
        if given.type is not None and type_name(given.type) != type_name(type_):
            raise Malformed(f"{subject} is a {type_name(given.type)}, not a {type_name(type_)}")


def _name(node: ir.Node) -> str:
    return next((value.name for value in node.outputs if value.name), "")


def _count(given: Sequence[object], wanted: int, what: str) -> None:
    if len(given) != wanted:
        raise Malformed(f"it has {len(given)} {what} where it needs {wanted}")


def _either(a: Expected, b: Expected) -> Expected:
    """The type and shape that two alternative values have in common."""
    if a.type is None or b.type is None:
        return Expected(None, None)
    names = [type_name(t.element if isinstance(t, OptionalOf) else t) for t in (a.type, b.type)]
    if names[0] != names[1]:
        raise Malformed(f"one value would be both a {names[0]} and a {names[1]}")
    type_ = b.type if isinstance(b.type, OptionalOf) else a.type
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Expected(type_, b.shape if a.shape is None else a.shape and (None,) * len(a.shape))
    return Expected(
        type_, tuple(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
    )


def _carried(first: Expected, later: Expected) -> Expected:
    common = _either(later, first)
    return common if common.type is None else common._replace(type=later.type)


def _length(value: Expected, axis: int) -> Size | None:
    return (
        value.shape[axis] if value.shape and -len(value.shape) <= axis < len(value.shape) else None
    )


def _without(value: Expected, axis: int) -> Expected:
    if not value.shape:
        return value
    axis %= len(value.shape)
    return value._replace(shape=(*value.shape[:axis], *value.shape[axis + 1 :]))


def _stacked(value: Expected, count: Size | None, axis: int) -> Expected:
    if value.shape is None:
        return value
    axis %= len(value.shape) + 1
    return value._replace(shape=(*value.shape[:axis], count, *value.shape[axis:]))


def _empty_outputs(scanned: Sequence[Expected], body: ir.Graph) -> tuple[np.ndarray, ...]:
    """The scan outputs of a loop with no iterations. Open lengths are as declared, or 0."""
    if any(not isinstance(y.type, np.dtype | None) for y in scanned):
        raise Malformed("its scan outputs must be tensors")

    def empty(found: Expected, output: ir.Value) -> np.ndarray:
        stated = _declared_lengths(output)
        shape = stated if found.shape is None else found.shape
        pairs = zip(shape, stated if len(stated) == len(shape) else shape, strict=True)
        lengths = [next((n for n in pair if isinstance(n, int)), 0) for pair in pairs]
        return np.empty((0, *lengths), found.type if isinstance(found.type, np.dtype) else FLOAT32)

    return tuple(map(empty, scanned, body.outputs[len(body.outputs) - len(scanned) :]))


def _declared_lengths(value: ir.Value) -> tuple[int | None, ...]:
    """The lengths that the file declares for a value, or () if no tensor could have them."""
    lengths = tuple(n if isinstance(n, int) and n >= 0 else None for n in value.shape or ())
    elements = math.prod(filter(None, lengths))
    return lengths if len(lengths) < MAX_AXES and elements < _MAX_DECLARED_ELEMENTS else ()
