"""Ways to damage a model and its feeds. Each mutation changes its arguments in place."""

from contextlib import suppress
from functools import cache

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import AttributeProto, helper, numpy_helper

from tenure.core.dtypes import BY_CODE, CODES
from tenure.graph.definitions import DEFINITIONS
from tenure.graph.shapes import COLLECTIVES
from tenure.ops.registry import every_operator
from tests.ops.ml.nodes import pick

SMALL = [-3, -2, -1, -1, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 16, 33]
LARGE = [255, 2**16, 2**20, 2**31 - 1, 2**31, 2**32, 2**40, 2**62, 2**63 - 1, -(2**31), -(2**63)]
FLOATS = [0.0, -0.0, 0.5, 1.0, -1.0, 2.0, 1e-40, 1e9, 3e38, -3e38, np.inf, -np.inf, np.nan]
TEXTS = ["", " ", "é中", "\0", "a\nb", "{0} %s", "a::b", "../x", "/", "-1", "²", "x" * 300]
TEXTS += ["NONE", "SAME_UPPER", "VALID", "linear", "reverse", "Relu", "...i,i->...", "(a+)+b"]
TEXTS += ["ai.onnx", "ai.onnx.ml", "com.microsoft", "tenure", "local", "9" * 30]
NOT_UTF_8 = {b"NOT UTF-8": b"NOT \xff\xfe\xc0\xc0\xc0"}  # protobuf lets only a file hold the latter
TEXTS += ["NOT UTF-8"] * 2


def damaged(rng, sample):
    """The bytes of a model that is one to three mutations away, and feeds for a few runs."""
    proto, feeds = onnx.ModelProto.FromString(sample.model.SerializeToString()), {**sample.feeds}
    for prepare in (open_shapes, feeds_as_weights):
        if rng.random() < 0.5:
            prepare(rng, proto, feeds)
    for _ in range(pick(rng, [0, 1, 1, 1, 1, 2, 2, 3])):
        with suppress(Inapplicable):
            pick(rng, MUTATIONS)(rng, proto, feeds)
    content = proto.SerializeToString()
    for stand_in, garbled in NOT_UTF_8.items():
        content = content.replace(stand_in, garbled)
    if rng.random() < 0.12:
        content = damaged_bytes(rng, content)
    extremes = [{name: feed_like(rng, x) for name, x in feeds.items()} for _ in range(2)]
    return content, [feeds, *extremes, stretched(rng, feeds), stretched(rng, feeds)]


def damaged_bytes(rng, content):
    damage = bytearray(content)
    for place in rng.integers(len(content), size=pick(rng, [1, 1, 1, 2, 4])):
        old = content[place]
        news = [[old ^ 1 << rng.integers(8)]] * 4 + [[0], [0x7F], [0xFF], [], [old, old]]
        damage[place : place + 1] = pick(rng, news)
    return bytes(damage[: rng.integers(len(damage))] if rng.random() < 0.05 else damage)


def stretched(rng, feeds):
    """Axes of one length all get another, so that the feeds still suit each other."""
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray) and x.size}
    olds = rng.permutation(sorted({n for x in arrays.values() for n in x.shape})).tolist()
    news = pick(rng, [[0], [1], [17], [0, 0], [0, 2**31], [0, 2**31], [0, 2**20, 2**20]])
    changes = dict(zip(olds, news, strict=False))
    return feeds | {
        name: _resized(x, [changes.get(n, n) for n in x.shape]) for name, x in arrays.items()
    }


def feed_like(rng, x):
    if isinstance(x, list):
        return [feed_like(rng, element) for element in x[: rng.integers(len(x) + 2)]]
    if isinstance(x, dict):
        return dict([*x.items()][: rng.integers(len(x) + 1)])
    change = pick(rng, [extreme, extreme, reshaped, None, None])
    return change(rng, x) if change and x is not None else x


def extreme(rng, x):
    """With odd values in one place, some or all."""
    draw = {"O": text, "b": lambda rng: rng.integers(2)}.get(x.dtype.kind)
    draw = draw or (integer if "int" in x.dtype.name else real)
    y, count = x.copy(), min(x.size, pick(rng, [1, 1, 3, x.size]))
    with np.errstate(all="ignore"):
        y.reshape(-1)[rng.permutation(x.size)[:count]] = np.array(draw(rng)).astype(x.dtype)
    return y


def reshaped(rng, x):
    shape = [*x.shape]
    match rng.integers(8):
        case 0:
            shape.insert(rng.integers(x.ndim + 1), pick(rng, [0, 1, 1, 2]))
        case 1:
            shape = shape[1:]
        case 2 if x.ndim > 1:  # empty, so its other axes can be of any length
            none, long = rng.permutation(x.ndim)[:2]
            shape[none], shape[long] = 0, pick(rng, [2**20, 2**31, 2**40])
        case _ if shape:
            axis = rng.integers(x.ndim)
            shape[axis] = pick(rng, [0, 0, 1, 2, 3, min(shape[axis], 99) + 1])
    return _resized(x, shape)


def _resized(x, shape):
    if np.prod(shape, dtype=float) > 1e6 or np.prod([n or 1 for n in shape], dtype=float) > 1e17:
        return x
    return np.resize(x if x.size else np.full(1, "" if x.dtype == object else 1, x.dtype), shape)


def retyped(rng, x, dtype=None):
    dtype = _dtype(rng) if dtype is None else dtype
    if not x.size:
        return np.empty([min(n, 2**20) for n in x.shape], dtype)
    numbers = np.ones(x.shape) if x.dtype == object else x.real.astype(float)
    with np.errstate(all="ignore"):
        return (numbers.astype(str) if dtype.kind == "O" else numbers).astype(dtype)


def integer(rng):
    return pick(rng, SMALL if rng.random() < 0.6 else LARGE)


def real(rng):
    return pick(rng, FLOATS)


def text(rng):
    return pick(rng, TEXTS)


class Inapplicable(Exception):
    """The model lacks the part that a mutation is for."""


def open_shapes(rng, proto, feeds):
    for value in (*proto.graph.input, *proto.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            axis.Clear()
        if value.type.HasField("tensor_type") and rng.random() < 0.1:
            value.type.tensor_type.ClearField("shape")


def feeds_as_weights(rng, proto, feeds):
    """So that planning sees their values."""
    for value in [*proto.graph.input]:
        x = feeds.get(value.name)
        if isinstance(x, np.ndarray) and rng.random() < (0.7 if x.size < 9 else 0.3):
            proto.graph.initializer.append(numpy_helper.from_array(x, value.name))
            proto.graph.input.remove(value)
            del feeds[value.name]


def change_any_field(rng, proto, feeds):
    """Kinds of message are equally likely, so that rare ones get their turn."""
    messages = [*_messages(proto)]
    kind = pick(rng, sorted({type(message).__name__ for message in messages}))
    _change_a_field(rng, pick(rng, [m for m in messages if type(m).__name__ == kind]), proto)


def change_attribute(rng, proto, feeds):
    attribute = _any(rng, proto, AttributeProto)
    fields = [f for f, _ in attribute.ListFields() if f.name not in ("name", "type")]
    _change_field(rng, attribute, _one_of(rng, fields), proto)


def retype_attribute(rng, proto, feeds):
    attribute = _any(rng, proto, AttributeProto)
    attribute.CopyFrom(_attribute(rng, attribute.name, rng.integers(1, 15), proto))


def add_attribute(rng, proto, feeds):
    node = _any(rng, proto, onnx.NodeProto)
    name, kind = _one_of(rng, _attributes_by_operator().get(node.op_type, []))
    for old in [a for a in node.attribute if a.name == name and rng.random() < 0.9]:
        node.attribute.remove(old)
    node.attribute.append(_attribute(rng, name, kind, proto))


def change_node(rng, proto, feeds):
    """An input, an output or an attribute goes, comes twice, or is wired elsewhere."""
    node, name = (
        _any(rng, proto, onnx.NodeProto),
        pick(rng, ["input"] * 3 + ["output", "attribute"]),
    )
    _change_field(rng, node, node.DESCRIPTOR.fields_by_name[name], proto)


def add_output(rng, proto, feeds):
    node = _one_of(rng, proto.graph.node)
    node.output.append(name := f"extra{len(node.output)}")
    if rng.random() < 0.7:
        proto.graph.output.add(name=name)


def change_operator(rng, proto, feeds):
    node = _any(rng, proto, onnx.NodeProto)
    node.domain, _, node.op_type = pick(rng, _operators()).rpartition("::")
    if rng.random() < 0.7:
        del node.attribute[:]


def change_opset(rng, proto, feeds):
    _any(rng, proto, onnx.OperatorSetIdProto).version = rng.integers(onnx.defs.onnx_opset_version())


def change_weight(rng, proto, feeds):
    """It stays a valid tensor."""
    tensor = _any(rng, proto, onnx.TensorProto)
    try:
        array = numpy_helper.to_array(tensor)
    except Exception:  # it is external, or damaged already
        raise Inapplicable from None
    change = pick(rng, [extreme, extreme, reshaped, reshaped, retyped])
    tensor.CopyFrom(numpy_helper.from_array(change(rng, array), tensor.name))


def change_input(rng, proto, feeds):
    """Along with its feed, so that the run gets as far as the nodes."""
    value = _one_of(rng, [v for v in proto.graph.input if type(feeds.get(v.name)) is np.ndarray])
    x = feeds[value.name] = pick(rng, [reshaped, reshaped, retyped])(rng, feeds[value.name])
    value.type.CopyFrom(helper.make_tensor_type_proto(CODES[x.dtype], x.shape))
    if rng.random() < 0.15:
        wrap = pick(rng, [helper.make_sequence_type_proto, helper.make_optional_type_proto])
        value.type.CopyFrom(wrap(value.type))
        feeds[value.name] = [x] if value.type.HasField("sequence_type") else pick(rng, [x, None])


def stretch_inputs(rng, proto, feeds):
    feeds |= stretched(rng, feeds)
    for value in proto.graph.input:
        if isinstance(x := feeds.get(value.name), np.ndarray):
            value.type.CopyFrom(helper.make_tensor_type_proto(CODES[x.dtype], x.shape))


def retype_inputs(rng, proto, feeds):
    """All of one type at once, which the operator may well allow."""
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    old, new = _one_of(rng, [*arrays.values()]).dtype, _dtype(rng)
    for value in proto.graph.input:
        if value.name in arrays and arrays[value.name].dtype == old:
            feeds[value.name] = retyped(rng, arrays[value.name], new)
            value.type.tensor_type.elem_type = CODES[new]


MUTATIONS = [
    *[change_any_field, change_attribute, add_attribute, change_node, change_weight] * 3,
    *[change_input] * 4,
    *[change_operator, change_opset, retype_inputs, stretch_inputs] * 2,
    *[retype_attribute, add_output],
]


def _dtype(rng):
    return BY_CODE[int(pick(rng, [1, 6, 7, 8, 9, 10, 11, *rng.integers(1, len(BY_CODE) + 1, 4)]))]


def _messages(message):
    yield message
    for field, content in message.ListFields():
        if field.message_type:
            for part in content if field.is_repeated else [content]:
                yield from _messages(part)


def _one_of(rng, choices):
    if not choices:
        raise Inapplicable
    return choices[int(rng.integers(len(choices)))]


def _any(rng, proto, kind):
    return _one_of(rng, [message for message in _messages(proto) if isinstance(message, kind)])


def _change_a_field(rng, message, proto):
    present = [field for field, _ in message.ListFields()]
    fields = present if present and rng.random() < 0.7 else message.DESCRIPTOR.fields
    _change_field(rng, message, _one_of(rng, fields), proto)


def _change_field(rng, message, field, proto):
    content = getattr(message, field.name)
    if field.is_repeated:
        _change_list(rng, content, field, proto)
    elif rng.random() < 0.15:
        message.ClearField(field.name)
    elif isinstance(content, Message):
        content.SetInParent()
        _change_a_field(rng, content, proto)
    elif field.name == "raw_data":
        message.raw_data = (content * 2)[: pick(rng, [0, 1, len(content) - 1, len(content) + 8])]
    else:
        with suppress(ValueError):  # the number is too large for the field
            setattr(message, field.name, _scalar(rng, field, proto))


def _change_list(rng, entries, field, proto):
    place = int(rng.integers(len(entries))) if entries else None
    with suppress(ValueError):  # the number is too large for the field
        match rng.integers(8):
            case 0 if entries:
                del entries[place]
            case 1 if entries:
                del entries[place:]
            case 2 if entries:
                entries.append(entries[place])
            case 3 if entries:
                entries.reverse()
            case _ if field.message_type:
                _change_a_field(rng, entries.add() if place is None else entries[place], proto)
            case 4 | 5 | 6 if entries:
                entries[place] = _scalar(rng, field, proto)
            case _:
                entries.append(_scalar(rng, field, proto))


def _scalar(rng, field, proto):
    if field.type == field.TYPE_STRING:
        nodes = [m for m in _messages(proto) if isinstance(m, onnx.NodeProto)]
        names = [name for node in nodes for name in (*node.input, *node.output)]
        return pick(rng, [text(rng), "", *[pick(rng, names or [""])] * 2])
    if field.type == field.TYPE_BYTES:
        return text(rng).encode()
    if field.type == field.TYPE_ENUM:
        return _one_of(rng, field.enum_type.values).number
    return real(rng) if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE) else integer(rng)


def _attribute(rng, name, kind, proto):
    def tensor(rng):
        array = retyped(rng, np.ones(pick(rng, [(), (0,), (1,), (3,), (2, 2)])))
        return numpy_helper.from_array(extreme(rng, array))

    def sparse(rng):
        return helper.make_sparse_tensor(tensor(rng), tensor(rng), [integer(rng)])

    def graph(rng):
        return pick(rng, [onnx.GraphProto(), _any(rng, proto, onnx.GraphProto)])

    def type_proto(rng):
        return helper.make_tensor_type_proto(rng.integers(30), None)

    draws = {"FLOAT": real, "INT": integer, "STRING": text, "TENSOR": tensor, "GRAPH": graph}
    draws |= {"SPARSE_TENSOR": sparse, "TYPE_PROTO": type_proto}
    spelled = AttributeProto.AttributeType.Name(kind)
    draw = draws[spelled.removesuffix("S")]
    value = draw(rng) if spelled in draws else [draw(rng) for _ in range(rng.integers(5))]
    return helper.make_attribute(name, value, attr_type=int(kind))


@cache
def _operators():
    standard = {f"{schema.domain}::{schema.name}" for schema in onnx.defs.get_all_schemas()}
    implemented = {f"{operator.id.domain}::{operator.id.name}" for operator in every_operator()}
    return sorted({*standard, *implemented, *DEFINITIONS, *COLLECTIVES})


@cache
def _attributes_by_operator():
    """Those of all its versions."""
    found = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        found.setdefault(schema.name, set()).update(
            (name, int(attribute.type)) for name, attribute in schema.attributes.items()
        )
    return {name: sorted(attributes) for name, attributes in found.items()}
