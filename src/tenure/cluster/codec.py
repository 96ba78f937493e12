"""Plain values as bytes: a JSON outline, and after it the contents of the arrays.

Decoding makes only built-in types, arrays, errors and the records of a fixed table, whatever
the bytes say.
"""

import json
import math
import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tenure.cluster.records import LAYOUTS, RECORDS
from tenure.core import errors
from tenure.core.dtypes import BY_CODE, CODES, STRING, UINT8, Array
from tenure.core.errors import Error, Internal, InvalidArgument, ResourceExhausted
from tenure.core.sizes import Expr
from tenure.runtime.collectives import Kind
from tenure.runtime.frame import Unmet
from tenure.runtime.memory import ALIGNMENT

_LENGTH = struct.Struct("<Q")
_SCALARS = frozenset({type(None), bool, int, float, str})
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, list, set, frozenset)}
_ERRORS = {k: v for k, v in vars(errors).items() if isinstance(v, type) and issubclass(v, Error)}
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_from_json = json.JSONDecoder().raw_decode


class Malformed(Exception):
    """Bytes that no peer of this release would send."""


def encode(value: Any) -> list[memoryview]:
    """The parts of one message. They are views of the value's arrays, where that can be."""
    contents = _Contents()
    outline = _to_json(contents.outline(value)).encode()
    outline += b" " * (-(_LENGTH.size + len(outline)) % ALIGNMENT)
    return [memoryview(_LENGTH.pack(len(outline)) + outline), *contents.parts]


def decode(message: Array) -> Any:
    """Arrays are views of `message`, and do not overlap."""
    try:
        end = _LENGTH.size + _LENGTH.unpack_from(message.data)[0]
        outline, _ = _from_json(str(message.data[_LENGTH.size : end], "ascii"))
        return _rebuild(outline, message[end:])
    except Exception as error:  # bad bytes fail in many ways
        raise Malformed(repr(error)) from None


class _Contents:
    def __init__(self) -> None:
        self.parts: list[memoryview] = []
        self._size = 0

    def outline(self, value: Any) -> Any:
        """Whatever is no JSON scalar becomes a list that begins with its kind."""
        if type(value) in _SCALARS:
            return value
        if isinstance(value, np.ndarray):
            return self._array(value)
        if type(value) in _COLLECTIONS.values():
            return [type(value).__name__, self._each(value)]
        if layout := LAYOUTS.get(type(value)):
            return ["record", layout[0], self._each(getattr(value, name) for name in layout[1])]
        match value:
            case Mapping():
                return ["dict", self._each(value), self._each(value.values())]
            case Kind():
                return ["kind", value]
            case Expr():
                return ["size", self.outline(value.terms)]
            case Unmet():
                return ["unmet", self.outline(value.sizes), value.in_mid_run, value.scope]
            case type() if np.dtype(value) in CODES:
                return self.outline(np.dtype(value))
            case np.generic():
                return ["scalar", self._array(np.asarray(value))]
            case str() | int():  # members of enums
                return value
            case bytes():
                return ["bytes", self._array(np.frombuffer(value, UINT8))]
            case np.dtype() if value in CODES:
                return ["dtype", CODES[value]]
            case Error():
                kind = next(k for k in type(value).__mro__ if _ERRORS.get(k.__name__) is k)
                return ["error", kind.__name__, value.detail]
        raise InvalidArgument(f"a {type(value).__name__} cannot be sent to a worker")

    def _each(self, values: Iterable[Any]) -> list[Any]:
        return [x if type(x) in _SCALARS else self.outline(x) for x in values]

    def _array(self, array: Array) -> list[Any]:
        if array.dtype.kind in "OUT":
            return ["strings", array.shape, array.ravel().tolist()]
        if (code := CODES.get(array.dtype)) is None:
            raise InvalidArgument(f"ONNX has no element type for {array.dtype}")
        if padding := -self._size % ALIGNMENT:
            self.parts.append(memoryview(bytes(padding)))
        start = self._size + padding
        self.parts.append(array.ravel().view(UINT8).data)
        self._size = start + array.nbytes
        return ["array", code, array.shape, start]


def _rebuild(outline: Any, contents: Array) -> Any:
    match outline:
        case ["tuple" | "list" | "set" | "frozenset" as kind, list(items)]:
            return _COLLECTIONS[kind](_each(items, contents))
        case ["array", code, shape, start] if min(start, *shape, 0) == 0 == start % ALIGNMENT:
            dtype = BY_CODE[code]
            # `view` refuses to turn bytes into pointers to objects.
            flat = contents[start : start + math.prod(shape) * dtype.itemsize].view(dtype)
            return flat.reshape(shape)
        case ["strings", shape, list(texts)] if all(type(text) is str for text in texts):
            return np.array(texts, STRING).reshape(shape)
        case ["dict", list(keys), list(values)]:
            return dict(zip(_each(keys, contents), _each(values, contents), strict=True))
        case ["record", name, list(values)]:
            fields = zip(LAYOUTS[RECORDS[name]][1], _each(values, contents), strict=True)
            return RECORDS[name](**dict(fields))
        case ["kind", name]:
            return Kind(name)
        case ["size", ["dict", *_] as terms]:
            return Expr(_rebuild(terms, contents))
        case ["unmet", sizes, bool(in_mid_run), str(scope)]:
            return Unmet(_rebuild(sizes, contents), in_mid_run=in_mid_run, scope=scope)
        case ["scalar", ["array" | "strings", *_] as array]:
            return _rebuild(array, contents)[()]
        case ["bytes", ["array", *_] as array]:
            return _rebuild(array, contents).tobytes()
        case ["dtype", code]:
            return BY_CODE[code]
        case ["error", kind, str(detail)]:
            return _ERRORS[kind](detail)
        case list() | dict():
            raise ValueError(f"no value is spelled {str(outline)[:80]}")
    return outline


def _each(outlines: list[Any], contents: Array) -> list[Any]:
    return [x if type(x) in _SCALARS else _rebuild(x, contents) for x in outlines]


def as_error(problem: BaseException, where: str) -> Error | Unmet:
    """One of Tenure's own exceptions, since only those can travel."""
    if isinstance(problem, Error | Unmet):
        return problem
    kind = ResourceExhausted if isinstance(problem, MemoryError) else Internal
    return kind(f"{where} failed: {problem!r}")
