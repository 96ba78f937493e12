"""A model's feeds: those that the user's files give, and generated ones for the rest."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tenure import InferenceSession, NodeArg
from tenure.cli import files
from tenure.cli.arrays import Array, DType, Feeds, convert, describe, dtype_of, is_inexact
from tenure.cli.failure import CommandError


class Signature(NamedTuple):
    required: Sequence[NodeArg]
    optional: Sequence[NodeArg]  # a weight stands in for each of these unless it is fed

    @classmethod
    def of(cls, session: InferenceSession) -> "Signature":
        return cls(session.get_inputs(), session.get_overridable_initializers())


def axes(port: NodeArg) -> list[int | str]:
    """An input's shape. An open axis that the model leaves unnamed is called INPUT.POSITION."""
    return [f"{port.name}.{n}" if axis is None else axis for n, axis in enumerate(port.shape)]


def gather(
    signature: Signature, inputs: Sequence[str], dims: Sequence[str], seed: int
) -> tuple[Feeds, list[str]]:
    """The feeds that `--input`, `--dim` and `--seed` ask for, and which of them were generated."""
    feeds = _read_all(signature, inputs)
    lengths = _lengths(signature.required, feeds, dims)
    remarks = []
    for position, port in enumerate(signature.required):
        if port.name not in feeds and not port.type.startswith("optional("):
            shape = [lengths[axis] if isinstance(axis, str) else axis for axis in axes(port)]
            # A stream for each input, so that giving one does not change the others.
            feed = _generate(dtype_of(port), shape, np.random.default_rng([seed, position]))
            feeds[port.name] = feed
            remarks.append(f"generated {port.name}: {describe(feed)}")
    return feeds, remarks


def _read_all(signature: Signature, inputs: Sequence[str]) -> Feeds:
    ports = {port.name: port for port in (*signature.required, *signature.optional)}
    required = [port.name for port in signature.required]
    maps = {name for name, port in ports.items() if port.type.startswith(("map(", "optional(map("))}
    feeds: Feeds = {}
    for argument in inputs:
        for name, given in _read(argument, required, maps).items():
            if name not in ports:
                raise CommandError(f"the model has no input {name!r}. Its inputs are {required}.")
            if name in feeds:
                raise CommandError(f"input {name!r} is given twice")
            feeds[name] = convert(given, ports[name])
    return feeds


def _read(argument: str, required: Sequence[str], maps: Container[str]) -> Feeds:
    if "=" in argument and not Path(argument).is_file():
        name, _, file = argument.partition("=")
        path = Path(file).expanduser()
        return {name: files.read(path) if name in maps else _read_one(name, path)}
    content = files.read(Path(argument))
    if isinstance(content, dict):
        return content
    if len(required) != 1:
        raise CommandError(
            f"{argument!r} does not say which input it holds. "
            f"Write --input NAME={argument}, where NAME is one of {required}."
        )
    return {required[0]: content}


def _read_one(name: str, path: Path) -> Any:
    content = files.read(path)
    if not isinstance(content, dict):
        return content
    if len(content) == 1:
        return next(iter(content.values()))
    if name not in content:
        raise CommandError(f"{str(path)!r} holds no array named {name!r}, only {[*content]}")
    return content[name]


def _lengths(ports: Sequence[NodeArg], given: Feeds, dims: Sequence[str]) -> dict[str, int]:
    """The length of each open axis."""
    lengths = {axis: 1 for port in ports for axis in axes(port) if isinstance(axis, str)}
    settled = {
        axis: length
        for port in ports
        if getattr(given.get(port.name), "ndim", None) == len(port.shape)
        for axis, length in zip(axes(port), given[port.name].shape, strict=True)
        if isinstance(axis, str)
    }
    for argument in dims:
        axis, equals, length = argument.rpartition("=")
        if not (equals and length.isdecimal()):
            raise CommandError(f"--dim takes AXIS=N, with N a whole number, not {argument!r}")
        if axis not in lengths:
            raise CommandError(f"the model has no open axis {axis!r}. It has {[*lengths]}.")
        if settled.setdefault(axis, int(length)) != int(length):
            raise CommandError(
                f"--dim {argument} conflicts with the length {settled[axis]}, "
                "which an input or another --dim gives that axis"
            )
    return lengths | settled


def _generate(dtype: DType, shape: Sequence[int], rng: np.random.Generator) -> Array:
    try:
        if is_inexact(dtype):
            return rng.random(shape, np.float32).astype(dtype)
        # One is a valid token, token type, length and divisor, and a mask that hides nothing.
        return np.full(shape, "1" if dtype.kind == "O" else 1, dtype)
    except (MemoryError, ValueError):
        raise CommandError(f"an input of shape {shape} does not fit in memory") from None
