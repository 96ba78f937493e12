"""Fits values from a file to the shape that an input declares. They always keep their order."""

import math
from typing import TypeAlias

from tenure import NodeArg
from tenure.cli.failure import CommandError

Shape: TypeAlias = tuple[int, ...]


def takes_a_column(port: NodeArg) -> bool:
    return all(axis == 1 for axis in port.shape[1:])


def takes_columns(port: NodeArg, count: int) -> bool:
    """Whether the input fixes its last axis, or all of an example, at so many values."""
    example = math.prod(axis if isinstance(axis, int) else 0 for axis in port.shape[1:])
    return count in (example, *port.shape[-1:])


def fit_array(shape: Shape, port: NodeArg) -> Shape:
    """Add a batch axis to one example, or make a list a column. Other shapes stay as they are."""
    return _first_to_fit(port, _padded(shape, port), (*shape, 1)) or shape


def fit_table(shape: Shape, port: NodeArg) -> Shape:
    """Choose a table's shape: each row is one flattened example, or else the whole table is."""
    rows, size = shape[0], math.prod(shape)
    if not port.shape:  # a scalar, or of any rank
        return () if size == 1 else shape
    example = [axis for axis in port.shape[1:] if isinstance(axis, int)]
    choices = [(rows, *example)] if rows * math.prod(example) == size else []
    whole = [shape, (size,)] if size in shape else [shape]  # one row or column is also a list
    if fitted := _first_to_fit(port, *choices, *(_padded(example, port) for example in whole)):
        return fitted
    raise CommandError(
        f"its table is {' by '.join(map(str, shape))}, but input {port.name!r} has the shape "
        f"{port.shape}. To use only some columns, give --csv columns=NAME,NAME."
    )


def _padded(shape: Shape, port: NodeArg) -> Shape:
    return (1,) * (len(port.shape) - len(shape)) + shape


def _first_to_fit(port: NodeArg, *shapes: Shape) -> Shape | None:
    def fits(shape: Shape) -> bool:
        return all(n == a for n, a in zip(shape, port.shape, strict=True) if isinstance(a, int))

    return next((shape for shape in shapes if len(shape) == len(port.shape) and fits(shape)), None)
