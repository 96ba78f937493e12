"""Lowering a region of nodes to one step that runs a script."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import onnx_ir as ir

from tenure.core.sizes import Expr
from tenure.graph.facts import about, dtype, has_one_reader, kind, operands, shape
from tenure.providers.cuda.operations import OPERATIONS
from tenure.providers.cuda.script import Instruction, Script, map_sizes
from tenure.providers.partition_builder import PartitionBuilder


class _Call(NamedTuple):
    """A node, with those after it that its kernel also computes."""

    head: ir.Node
    inputs: Sequence[ir.Value | None]
    outputs: Sequence[ir.Value]


def lower(nodes: Sequence[ir.Node], draft: PartitionBuilder, device: str) -> None:
    calls, inside = [*_calls(nodes)], set(nodes)
    made = dict.fromkeys(value for call in calls for value in call.outputs)
    read = dict.fromkeys(value for call in calls for value in call.inputs if value is not None)
    given = [value for value in read if value not in made]
    results = [v for v in made if v.is_graph_output() or not inside.issuperset(v.consumers())]
    registers = {value: number for number, value in enumerate([*given, *made])}

    instructions: list[Instruction] = []
    needed = set(results)
    for call in reversed(calls):
        touched = {value for value in (*call.inputs, *call.outputs) if value is not None}
        spent = tuple(sorted(registers[value] for value in touched - needed))
        instructions.append(_instruction(call, registers)._replace(spent=spent))
        needed |= touched
    instructions.reverse()

    sizes: dict[Expr, None] = {}
    map_sizes([(each.shapes, each.keywords) for each in instructions], sizes.setdefault)
    script = Script(tuple(sizes), tuple(instructions), tuple(registers[v] for v in results))
    draft.add_on_device(device, script, script.sizes, given, results)


def _instruction(call: _Call, registers: dict[ir.Value, int]) -> Instruction:
    details, name = about(call.head), kind(call.head)
    offered = {**details.attributes, **vars(details.geometry)}
    return Instruction(
        origin=details.origins[-1],
        operation=name,
        inputs=tuple(None if value is None else registers[value] for value in call.inputs),
        outputs=tuple(registers[value] for value in call.outputs),
        dtype=dtype(call.outputs[0]),
        shapes=tuple(map(shape, call.outputs)),
        keywords={key: offered[key] for key in OPERATIONS[name].keywords if key in offered},
    )


def _calls(nodes: Sequence[ir.Node]) -> Iterator[_Call]:
    """Fuse nodes into calls. A call runs at its last node, where all its inputs are ready."""
    unclaimed, by_last_node = set(nodes), {}
    for node in nodes:
        if node in unclaimed:
            operation = OPERATIONS[kind(node)]
            absorbed, parameters = _absorbed(node, unclaimed)
            last = [node, *absorbed][-1]
            outputs = last.outputs if operation.is_variadic else last.outputs[:1]
            inputs = [*node.inputs[: operation.arity], *parameters]
            by_last_node[last] = _Call(node, inputs, outputs)
            unclaimed.difference_update(absorbed)
        if node in by_last_node:
            yield by_last_node[node]


def _absorbed(head: ir.Node, free: Collection[ir.Node]) -> tuple[list[ir.Node], list[ir.Value]]:
    """The biases and gains after `head` that its kernel can apply: nodes, and their operands."""
    nodes: list[ir.Node] = []
    parameters: list[ir.Value] = []
    operation, result = OPERATIONS[kind(head)], head.outputs[0]
    for operator in operation.absorbs:
        if not has_one_reader(result):
            break
        (reader,) = result.consumers()
        others = [value for value in operands(reader) if value is not result]
        fits = reader in free and kind(reader) == operator and len(others) == 1
        if not fits or shape(reader.outputs[0]) != shape(result):
            break
        if not operation.takes(head, shape(others[0])):
            break
        nodes.append(reader)
        parameters += others
        result = reader.outputs[0]
    return nodes, parameters
