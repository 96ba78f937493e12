"""A model's feeds: those that the user's files give, and generated ones for the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenure import InferenceSession, NodeArg
from tenure.cli.arrays import Array, DType, Feeds, describe, dtype_of, is_inexact
from tenure.cli.failure import CommandError
from tenure.cli.inputs import Reader
from tenure.cli.inputs.dialect import Dialect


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
    signature: Signature,
    inputs: Sequence[str] | None,
    csv: Sequence[str] | None,
    dims: Sequence[str] | None,
    seed: int,
) -> tuple[Feeds, list[str]]:
    """The feeds that the flags of these names ask for, and remarks on how they came about."""
    reader = Reader(*signature, Dialect.parse(csv or ()))
    for argument in inputs or ():
        reader.read(argument)
    feeds, remarks = reader.feeds, reader.remarks
    lengths = _lengths(signature.required, feeds, dims or ())
    for position, port in enumerate(signature.required):
        if port.name in feeds or port.type.startswith("optional("):
            continue
        if reader.unused or reader.has_columns:  # a slip, which made-up values would hide
            strays = f", and the model has no inputs {reader.unused}" if reader.unused else ""
            raise CommandError(
                f"no file gives input {port.name!r}{strays}. "
                f"Add a column or key of that name, or give --input {port.name}=FILE."
            )
        shape = [lengths[axis] if isinstance(axis, str) else axis for axis in axes(port)]
        # A stream for each input, so that giving one does not change the others.
        feed = _generate(dtype_of(port), shape, np.random.default_rng([seed, position]))
        feeds[port.name] = feed
        remarks.append(f"generated {port.name}: {describe(feed)}")
    if reader.unused:
        remarks.append(f"ignored {reader.unused}, since the model has no such inputs")
    return feeds, remarks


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
