"""Walks over all of a protobuf message, without recursion and without touching tensors' data."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message


def messages_in(root: Message) -> Iterator[Any]:
    """Yield `root` and every message within it. A message may be edited before it is entered."""
    pending = [root]
    while pending:
        yield (message := pending.pop())
        for name, is_list in _fields(message.DESCRIPTOR, FieldDescriptor.TYPE_MESSAGE):
            if is_list:
                pending += getattr(message, name)
            elif message.HasField(name):
                pending.append(getattr(message, name))


def escape_bad_text(root: Message) -> None:
    """Escape any text that is not UTF-8, which protobuf would otherwise hand out as bytes."""
    for message in messages_in(root):
        for name, is_list in _fields(message.DESCRIPTOR, FieldDescriptor.TYPE_STRING):
            content = getattr(message, name)
            if isinstance(content, bytes):
                setattr(message, name, _escaped(content))
            elif is_list and bytes in map(type, content):
                content[:] = [*map(_escaped, content)]


def _escaped(text: str | bytes) -> str:
    return text if isinstance(text, str) else text.decode(errors="backslashreplace")


@cache
def _fields(kind: Descriptor, field_type: int) -> list[tuple[str, bool]]:
    return [(f.name, f.is_repeated) for f in kind.fields if f.type == field_type]
