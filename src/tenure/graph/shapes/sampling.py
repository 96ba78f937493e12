"""The shape rule for GridSample."""

import onnx_ir as ir

from tenure.core.sizes import Shape
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import DependsOnData, operands, shape
from tenure.graph.shapes.rule import require_shape, rule


@rule("GridSample")
def grid_sample(node: ir.Node, sizes: Assumptions) -> Shape:
    x, grid = map(shape, operands(node))
    if not len(grid) == len(x) >= 3 or not all(sizes.at_least(length, 1) for length in x[2:]):
        raise DependsOnData
    require_shape(sizes, "the grid", grid, (x[0], *grid[1:-1], len(x) - 2))
    return (*x[:2], *grid[1:-1])
