"""Decomposes operators that rearrange blocks into views and one copy. All are exact."""

import onnx_ir as ir

from tenure.core.sizes import Size
from tenure.graph.facts import about, operands, shape
from tenure.graph.patch import Patch
from tenure.graph.rewrites.rule import Outcome, Purpose, rewrite

_MAX_TILED_AXES = 16  # each axis becomes two


@rewrite("Tile", purpose=Purpose.EXPAND)
def expand_tile(node: ir.Node, patch: Patch) -> Outcome:
    x, repeats = operands(node)[0], about(node).geometry.repeats
    if len(repeats) > _MAX_TILED_AXES:
        return None
    spaced: list[Size] = [n for length in shape(x) for n in (1, length)]
    repeated = [n for pair in zip(repeats, shape(x), strict=True) for n in pair]
    copies = patch.op("Expand", patch.reshape(x, spaced), patch.sizes(repeated))
    return patch.reshape(copies, shape(node.outputs[0]))


@rewrite("DepthToSpace", "SpaceToDepth", purpose=Purpose.EXPAND)
def expand_block_shuffle(node: ir.Node, patch: Patch) -> Outcome:
    (x,), (result,), attributes = operands(node), node.outputs, about(node).attributes
    spatial, deep = (result, x) if node.op_type == "DepthToSpace" else (x, result)
    side = attributes["blocksize"]
    lengths = dict(zip("nchwij", (*shape(spatial)[:2], *shape(deep)[2:], side, side), strict=True))
    orders = ["nijchw" if attributes.get("mode", "DCR") == "DCR" else "ncijhw", "nchiwj"]
    before, after = orders if x is deep else orders[::-1]
    blocks = patch.reshape(x, [lengths[axis] for axis in before])
    moved = patch.op("Transpose", blocks, perm=[before.index(axis) for axis in after])
    return patch.reshape(moved, shape(result))
