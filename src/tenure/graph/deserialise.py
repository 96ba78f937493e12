"""From a source to `onnx_ir`, with no calls of functions left, and no body that reads outside."""

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from tenure.core.errors import InvalidGraph
from tenure.graph.functions import to_proto
from tenure.graph.types import innermost
from tenure.graph.validation import graphs_in, nodes_in
from tenure.graph.weights import weights_as_constants
from tenure.runtime.functions import reachable
from tenure.runtime.source import Source

CAPTURES = "captures"  # an attribute: how many inputs at the end of a node are for its bodies
_KNOWN_CODES = frozenset(onnx.TensorProto.DataType.values())


def deserialise(source: Source) -> ir.Model:
    proto = onnx.ModelProto.FromString(source.skeleton)
    proto.functions.extend(map(to_proto, reachable(source.functions, source.calls).values()))
    _tidy(proto)
    try:
        model = ir.serde.deserialize_model(proto)
        for function in model.functions.values():  # each keeps the opsets that it was written for
            for position, result in enumerate(function.outputs):
                # The inliner renames each result, so it must not be an argument, or another result.
                if result.producer() is None or result in function.outputs[:position]:
                    function.append(copy := ir.node("Identity", [result]))
                    function.outputs[position] = copy.outputs[0]
            for node in function.all_nodes():
                node.version = function.opset_imports.get(node.domain)
            function.opset_imports.clear()
        if model.functions:
            InlinePass()(model)
        model.graph.sort()
        _close_bodies(model.graph)
    except (RuntimeError, ValueError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise InvalidGraph(f"the model is malformed: {cause}") from error
    return model


def bodies_of(node: ir.Node) -> dict[str, ir.Graph]:
    graphs = (a for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
    return {attribute.name: attribute.as_graph() for attribute in graphs}


def _tidy(model: onnx.ModelProto) -> None:
    """Remove what `onnx_ir` or a schema would refuse, and a run does not need."""
    for function in model.functions:
        weights_as_constants(function)
    for graph in graphs_in(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            inner = innermost(value.type)
            if inner.HasField("map_type") or inner.tensor_type.elem_type not in _KNOWN_CODES:
                value.ClearField("type")  # the ports have it
    for node in nodes_in(model):
        for idle in [a for a in node.attribute if _is_idle(a)]:
            node.attribute.remove(idle)


def _is_idle(attribute: onnx.AttributeProto) -> bool:
    """As in onnxruntime: a tool's private note, or an empty spelling of the default."""
    blank = attribute.name == "auto_pad" and not (attribute.s or attribute.ref_attr_name)
    return blank or attribute.name.startswith("__")


def _close_bodies(graph: ir.Graph) -> None:
    """Make each outer value that a body reads an input of the body, and of its node."""
    for node in graph:
        if not (bodies := bodies_of(node).values()):
            continue
        for body in bodies:
            _close_bodies(body)
        captured = list(dict.fromkeys(value for body in bodies for value in _free_values(body)))
        for body in bodies:
            stand_ins = {value: ir.Value(name=value.name) for value in captured}
            body.inputs.extend(stand_ins.values())
            for inner in body:
                for position, value in enumerate(inner.inputs):
                    if value in stand_ins:
                        inner.replace_input_with(position, stand_ins[value])
        own = len(node.inputs)
        node.resize_inputs(own + len(captured))
        for position, value in enumerate(captured, own):
            node.replace_input_with(position, value)
        node.attributes[CAPTURES] = ir.AttrInt64(CAPTURES, len(captured))


def _free_values(body: ir.Graph) -> list[ir.Value]:
    own = {*body.inputs, *(value for node in body for value in node.outputs)}
    return [v for node in body for v in node.inputs if v is not None and v not in own]
