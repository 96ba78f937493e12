"""Works out all that can be known of a node before a run: dtypes, shapes, perhaps its result."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress

import numpy as np
import onnx
import onnx_ir as ir

from tenure import ops
from tenure.core import dtypes
from tenure.core.dtypes import FLOAT32, INT64, STRING, DType
from tenure.core.errors import Error, Fail, InvalidGraph, NotImplemented, ResourceExhausted
from tenure.core.sizes import Size, Symbol, product
from tenure.graph import bodies, schemas, size_arithmetic
from tenure.graph.assumptions import Violation
from tenure.graph.definitions import DEFINITIONS, Unsupported
from tenure.graph.facts import DependsOnData, about, facts, kind, operands, per_input, read
from tenure.graph.model import Graph, Problem
from tenure.graph.patch import Patch
from tenure.graph.schemas import Guess
from tenure.graph.shapes import COLLECTIVES, RULES
from tenure.runtime.constants import Derived, fingerprint, literal
from tenure.runtime.plan import Guard, spell

MOST_AXES = 32
# Folding must not turn a small file into a huge constant.
_FOLDING_ALLOWANCE, _FOLDING_GROWTH = 16 << 20, 8


class Inference:
    def __init__(self, graph: Graph, is_claimable: Callable[[ir.Node], bool]) -> None:
        self._graph = graph
        self._is_claimable = is_claimable
        self._seen: dict[Hashable, ir.Node] = {}
        self._dtypes: dict[Hashable, list[DType | None]] = {}

    def __call__(self, node: ir.Node) -> Sequence[ir.Value]:
        """Returns the node's outputs or, if the node proved needless and is gone, its results."""
        graph, details = self._graph, about(node)
        details.opset = node.version or graph.opsets.get(node.domain, 0)
        if kind(node) == "LayerNormalization":  # files have it before the standard did
            details.opset = max(details.opset, 17)
        schema = schemas.schema_of(node)
        details.attributes = schemas.plain_attributes(node, schema)
        if details.added or node.domain != ops.OWN_DOMAIN:
            details.operator = ops.find(node.domain, node.op_type, details.opset)
        for value in operands(node):
            graph.refresh(value)
        if (results := self._defined(node)) is not None:
            graph.supersede(node, results)
            return results
        signature = kind(node), details.opset, fingerprint(details.attributes), len(node.outputs)
        if not self._infer_dtypes(node, schema, signature):
            return node.outputs
        results = self._earlier_twin(node, signature) or self._known_results(node)
        if results is None and schema and not details.operator and not self._is_claimable(node):
            results = self._inlined(node, schema)
        if results is None:
            shapes, exact = self._shapes(node, schema)
            results = self._fold(node, shapes, exact)
            if results is None:
                self._record_shapes(node, shapes, exact)
                return node.outputs
        graph.supersede(node, results)
        return results

    def _defined(self, node: ir.Node) -> Sequence[ir.Value] | None:
        define = DEFINITIONS.get(kind(node))
        if define is None or any(facts(value).dtype is None for value in operands(node)):
            return None
        try:
            results = define(node, Patch(self._graph, self, node))
        except Unsupported as cause:
            self._refuse(node, NotImplemented, str(cause))
            return None
        if results is None:
            return None
        padded = [*results, *[None] * len(node.outputs)]
        return [new or old for old, new in zip(node.outputs, padded, strict=False)]

    def _infer_dtypes(
        self, node: ir.Node, schema: onnx.defs.OpSchema | None, signature: Hashable
    ) -> bool:
        """False if no more can be learnt about the node."""
        inputs = per_input(node, lambda value: facts(value).dtype)
        key = signature, inputs
        if kind(node) in COLLECTIVES and (len(operands(node)), len(node.outputs)) != (1, 1):
            return self._refuse(node, InvalidGraph, "it takes one input and gives one output")
        operator = about(node).operator
        if schema is None and operator and operator.dtypes:
            self._dtypes[key] = [*operator.dtypes(inputs, about(node).attributes)][
                : len(node.outputs)
            ]
        elif kind(node) in COLLECTIVES or (schema is None and operator):
            self._dtypes[key] = [inputs[0]] * len(node.outputs)
        elif schema is None or any(facts(value).dtype is None for value in operands(node)):
            if schema is None and node.domain in schemas.STANDARD_DOMAINS:
                self._refuse(node, InvalidGraph, f"opset {about(node).opset} has no such operator")
            for output in node.outputs:  # all there is to go by
                facts(output).dtype = dtypes.BY_CODE.get(output.dtype or 0)
            return False
        elif key not in self._dtypes:
            try:
                self._dtypes[key] = schemas.output_dtypes(node, schema)
            except ValueError as error:
                return self._refuse(node, InvalidGraph, str(error))
        for output, dtype in zip(node.outputs, self._dtypes[key], strict=True):
            facts(output).dtype = dtype
        return True

    def _refuse(self, node: ir.Node, error: type[Error], cause: str) -> bool:
        self._graph.problems.append(Problem(error, str(about(node).origins[0]), cause))
        return False

    def _earlier_twin(self, node: ir.Node, signature: Hashable) -> Sequence[ir.Value] | None:
        def identity(value: ir.Value) -> Hashable:
            known = facts(value)
            if known.elements is not None:
                return known.dtype, known.shape, known.elements
            return known.recipe.key if known.recipe else value

        operator = about(node).operator
        # Only the file's own nodes come in order, so that the twin is sure to be the earlier.
        if operator is None or not operator.deterministic or about(node).added:
            return None
        key = signature, per_input(node, identity)
        twin = self._seen.setdefault(key, node)
        return twin.outputs if twin is not node and twin.graph is not None else None

    def _known_results(self, node: ir.Node) -> Sequence[ir.Value] | None:
        graph = self._graph
        if kind(node) == "Constant":
            ((form, content),) = about(node).attributes.items()
            if form == "sparse_value":
                self._refuse(node, NotImplemented, "sparse constants are not supported")
                return None
            plain = {"value_f": FLOAT32, "value_i": INT64, "value_s": STRING}.get(form[:7])
            return [graph.constants.value(literal(np.asarray(content, plain)))]
        arrays = size_arithmetic.evaluate(node, graph.sizes)
        kinds = [facts(output).dtype or INT64 for output in node.outputs]
        with suppress(OverflowError):
            return [*map(graph.sizes_value, arrays, kinds)] if arrays else None
        return None

    def _inlined(self, node: ir.Node, schema: onnx.defs.OpSchema) -> Sequence[ir.Value] | None:
        if (body := bodies.inline(node, schema)) is None:
            return None
        nodes, results = body
        for inner in nodes:
            outputs = inner.outputs
            now = dict(zip(outputs, self(inner), strict=True))
            results = [now.get(result, result) for result in results]
        return results

    def _shapes(
        self, node: ir.Node, schema: onnx.defs.OpSchema | None
    ) -> tuple[Sequence[Guess], bool]:
        """The shapes of the outputs, and whether they are certain."""
        sizes, details = self._graph.sizes, about(node)
        rule, first_guard = RULES.get(kind(node)), len(sizes.guards)
        runnable = details.operator is not None and not details.operator.refusal(details.attributes)
        runnable |= kind(node) in COLLECTIVES
        subject = f"{details.origins[0]} cannot run: "
        try:
            if rule and runnable and all(facts(v).shape is not None for v in operands(node)):
                found = rule(node, sizes)
                details.has_closed_form = True
                return found if isinstance(found, list) else [found], True
        except DependsOnData:
            pass
        except Violation as violation:
            if not sizes.guessing:
                raise Fail(spell((subject, *violation.message), sizes.example)) from None
        finally:
            sizes.guards[first_guard:] = [
                Guard(excess, violation and (subject, *violation))
                for excess, violation in sizes.guards[first_guard:]
            ]
        return schemas.guess_shapes(node, schema) if schema else [None], False

    def _fold(
        self, node: ir.Node, shapes: Sequence[Guess], exact: bool
    ) -> Sequence[ir.Value] | None:
        constants, details = self._graph.constants, about(node)
        recipes = per_input(node, lambda value: facts(value).recipe)
        operator, count = details.operator, len(node.outputs)
        if operator is None or not operator.deterministic or operator.refusal(details.attributes):
            return None
        if any(facts(value).recipe is None for value in operands(node)):
            return None
        allowance = _FOLDING_ALLOWANCE + _FOLDING_GROWTH * sum(r.nbytes for r in recipes if r)
        for output, shape in zip(node.outputs, shapes, strict=True):
            elements = product(n for n in shape or () if n is not None)
            itemsize = (facts(output).dtype or INT64).itemsize
            if not isinstance(elements, int) or elements * itemsize > allowance:
                return None
        try:
            arrays = operator([r and constants.peek(r) for r in recipes], details.attributes, count)
        except Exception:  # the run reports it, if it gets this far
            return None
        if not exact:  # the result's shape may depend on the values that the guess saw, or on any
            open_ended = any(shape is None or None in shape for shape in shapes)
            for value in operands(node):
                if open_ended or schemas.is_shown(facts(value)):
                    read(value)
        results = []
        for index, array in enumerate(arrays):
            recipe = Derived(
                array.dtype, array.shape, operator.id, details.attributes, recipes, index, count
            )
            constants.peek.remember(recipe, array)
            results.append(constants.value(recipe))
        return results

    def _record_shapes(self, node: ir.Node, shapes: Sequence[Guess], exact: bool) -> None:
        graph = self._graph
        if not exact and any(shapes):
            graph.phase += 1
        for index, (output, shape) in enumerate(zip(node.outputs, shapes, strict=True)):
            known = facts(output)
            if shape is None:
                continue
            if len(shape) > MOST_AXES:
                subject = f"{about(node).origins[0]} gives a tensor of {len(shape)} axes"
                raise ResourceExhausted(f"{subject}, and the limit is {MOST_AXES}")
            lengths: list[Size] = [n for n in shape if n is not None]
            if not exact:
                name = output.name or f"{node.name}:{index}"
                known.binds = tuple(Symbol(name, axis) for axis in range(len(shape)))
                lengths = [graph.sizes.introduce(symbol, graph.phase) for symbol in known.binds]
                for length, hint in zip(lengths, shape, strict=True):
                    if hint is not None:
                        graph.sizes.equal(length, hint)
            known.shape = tuple(map(graph.sizes.resolve, lengths))
