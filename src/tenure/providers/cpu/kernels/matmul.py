"""Matrix products against packed panels, with any epilogue."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tenure.core.dtypes import INT64
from tenure.jit.language import (
    Index,
    Pointer,
    Span,
    Task,
    Tensor,
    as_value,
    ceil_div,
    kernel,
    lanes,
    loop,
    minimum,
    multiply_add,
    on_stack,
    select,
    span_until,
    spans,
    unravel,
    when,
)
from tenure.providers.cpu.kernels.blocks import rows_of_block
from tenure.providers.cpu.kernels.formulas import Formula
from tenure.providers.cpu.kernels.tiles import (
    LINE,
    TILE_ROWS,
    Step,
    multiply_columns,
    multiply_row,
    multiply_tile,
    panels_for_one_row,
    prefetch_pace,
    tiles,
)

MOST_BLOCK_ROWS = 96
_CACHED_ELEMENTS = 128 * 1024  # a result up to this size gains nothing from prefetching


class Panelling(NamedTuple):
    vectors: int  # in a row of a panel
    ragged: bool  # whether the last panel may have spare columns
    columns: int = 0  # if they are so few that the one "panel" has them end to end
    step: Step = multiply_add


class Rows(NamedTuple):
    """The left-hand side: entry `tap * pitch + row` of `table` points at `depth` elements."""

    table: Pointer
    pitch: Index
    taps: Index
    depth: Index


@kernel
def matmul(
    task: Task,
    out: Tensor,
    left: Tensor,
    panels: Tensor,
    operands: tuple[Tensor, ...],
    block: tuple[Index, Index],
    *,
    epilogue: Formula,
    panelling: Panelling,
) -> None:
    """`out` is (batch..., rows, columns) and `left` is (batch..., rows, depth), with dense rows."""

    def find_rows(batch: tuple[Index, ...], first: Index, count: Index) -> Rows:
        table = on_stack(INT64, MOST_BLOCK_ROWS)
        for row in loop(count):
            table.store_pointer(row, left[*batch, first + row].start)
        return Rows(table, 0, 1, left.shape[-1])

    multiply_block(task, out, find_rows, panels, operands, block, epilogue, panelling)


def multiply_block(
    task: Task,
    out: Tensor,
    find_rows: Callable[[tuple[Index, ...], Index, Index], Rows],
    panels: Tensor,
    operands: tuple[Tensor, ...],
    block: tuple[Index, Index],
    epilogue: Formula,
    panelling: Panelling,
) -> None:
    """One task: `block` rows by `block` panels. `panels` is (batch..., panels, depth * width).

    The rows stay in cache while each panel in turn meets all their tiles.
    """
    (*batches, all_rows, columns), (block_rows, block_panels) = out.shape, block
    all_panels, panel_size = panels.shape[-2:]
    grid = (*batches, ceil_div(all_rows, block_rows), ceil_div(all_panels, block_panels))
    *batch, down, across = unravel(task.index, grid)
    top = down * block_rows
    count = minimum(block_rows, all_rows - top)
    rows = find_rows(tuple(batch), top, count)
    tensors = [tensor[*batch].after(top) for tensor in (out, *operands)]

    vectors, width, step = panelling.vectors, panelling.vectors * lanes(), panelling.step
    totals = on_stack(panels.dtype, TILE_ROWS * width)
    # The tiles share the job of prefetching the next panel.
    share = panel_size // count
    pace = prefetch_pace(width, count)
    first_panel = across * block_panels
    last_panel = minimum(first_panel + block_panels, all_panels)
    alone = (as_value(count) == 1) & (as_value(rows.taps) == 1) & (not panelling.columns)
    together = select(alone, panels_for_one_row(vectors), 1)
    distant = (as_value(all_rows * columns) > _CACHED_ELEMENTS).astype(INT64)
    for number in loop(first_panel, last_panel, together):
        panel, present = panels[*batch, number].start, minimum(together, last_panel - number)
        following = panels[*batch, select(as_value(number + 1) < all_panels, number + 1, 0)].start
        for first, height in tiles(count):
            tile = totals, height, rows.table + first, rows.pitch, rows.taps, rows.depth, panel
            if panelling.columns:
                multiply_columns(*tile, count=panelling.columns, step=step)
            else:
                with when(alone):
                    only = rows.table.load_pointer(0, panels.dtype)
                    multiply_row(
                        totals, present, only, rows.depth, panel, vectors=vectors, step=step
                    )
                with when(~alone):
                    _prefetch(tensors, first, height * distant, number * width, width)
                    multiply_tile(
                        *tile, following + first * share, pace, vectors=vectors, step=step
                    )
            for entry in loop(height * present):
                row, edge = (
                    select(alone, 0, first + entry),
                    (number + select(alone, entry, 0)) * width,
                )
                target, *sources = (tensor[row].after(edge) for tensor in tensors)
                for span in spans(minimum(width, columns - edge) if panelling.ragged else width):
                    total = (totals + entry * width).load(Span(span.start))
                    target.store(span, epilogue(task, span, sources, total))


def _prefetch(
    tensors: Sequence[Tensor], first: Index, height: Index, edge: Index, width: int
) -> None:
    """The lines that a tile's epilogue will touch."""
    for row in loop(first, first + height):
        for tensor in filter(_is_matrix, tensors):
            for column in range(0, width, 4 * LINE // tensor.dtype.itemsize):
                tensor[row, edge + column].start.prefetch()


def _is_matrix(tensor: Tensor) -> bool:
    """As opposed to a bias, which is the same for all rows or all columns, and so in cache."""
    return not any(isinstance(stride, int) and stride == 0 for stride in tensor.strides)


@kernel
def pack(
    task: Task, panels: Tensor, matrices: Tensor, block: tuple[Index, Index], *, vectors: int
) -> None:
    """(batch..., depth, columns) to (batch..., panels, depth, width), for a side that varies."""
    for (*batch, number), start, stop in rows_of_block(task.index, panels.shape[:-1], block):
        for k in loop(start, stop):
            source = matrices[*batch, k].after(number * vectors * lanes())
            for column in range(0, vectors * lanes(), lanes()):
                vector = source.load(span_until(column, source.shape[0]))
                panels[*batch, number, k].store(Span(column), vector)
