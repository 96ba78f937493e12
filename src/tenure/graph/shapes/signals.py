"""The shape rule for STFT."""

import onnx_ir as ir

from tenure.core.sizes import Shape, minimum
from tenure.graph.assumptions import Assumptions
from tenure.graph.facts import DependsOnData, about, fixed_argument, operand, shape
from tenure.graph.shapes.rule import input_shape, require_shape, rule, single


@rule("STFT")
def short_time_transform(node: ir.Node, sizes: Assumptions) -> Shape:
    x, window = input_shape(node), operand(node, 2)
    step = single(fixed_argument(node, "frame_step", 1))
    frame = single(fixed_argument(node, "frame_length", 3) or (shape(window) if window else ()))
    if len(x) < 2 or x[2:] not in ((), (1,)) or not sizes.at_least(minimum(step, frame), 1):
        raise DependsOnData
    if window is not None:
        require_shape(sizes, "the window", shape(window), (frame,))
    failure = "a frame of ", frame, " is longer than the signal of shape ", x
    sizes.require_at_least(x[1], frame, *failure)
    about(node).geometry.framing = frame, step
    bins = frame // 2 + 1 if about(node).attributes["onesided"] else frame
    return x[0], (x[1] - frame) // step + 1, bins, 2
