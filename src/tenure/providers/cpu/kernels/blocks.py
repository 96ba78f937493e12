"""How work on rows and columns is cut into tasks: for the planner, and for the kernel."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tenure.core import sizes
from tenure.core.sizes import Shape, Size
from tenure.jit.language import Index, ceil_div, loop, minimum, unravel

TASK_ELEMENTS = 8192  # some microseconds of work: worth handing over, and short enough to balance


class Cut(NamedTuple):
    """The height and width of each block, and how many blocks there are."""

    block: tuple[Size, Size]
    blocks: Size


def cut(shape: Shape, widest: Size = TASK_ELEMENTS, elements: Size = TASK_ELEMENTS) -> Cut:
    """All axes of `shape` but the last count as rows."""
    width = sizes.clamp(shape[-1], 1, widest)
    height = sizes.maximum(1, elements // width)
    down, across = (
        sizes.ceil_div(sizes.product(shape[:-1]), height),
        sizes.ceil_div(shape[-1], width),
    )
    return Cut((height, width), down * across)


def rows_of_block(
    number: Index, shape: Sequence[Index], block: tuple[Index, Index]
) -> Iterator[tuple[tuple[Index, ...], Index, Index]]:
    """Loop over one block of a `cut`: each row's coordinates, and its first and last column."""
    (*leading, columns), (height, width) = shape, block
    down, across = unravel(number, (0, ceil_div(columns, width)))
    start = across * width
    stop = minimum(start + width, columns)
    for row in loop(down * height, minimum((down + 1) * height, count(leading))):
        yield unravel(row, leading), start, stop


def count(shape: Sequence[Any]) -> Index:
    total: Index = math.prod(shape)
    return total
