"""What shape rules work out from a node's attributes and inputs, for later stages to reuse."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from tenure.core.sizes import Shape, Size
from tenure.ops.recurrent import Activation
from tenure.ops.windows import Slide


class Cut(NamedTuple):
    """The start and step of a slice on one axis. The output's shape gives its length."""

    axis: int
    start: Size
    step: int


class Padding(NamedTuple):
    """The layout of a Pad node's result."""

    axes: list[tuple[Size, Size, Size]]  # how many elements are skipped, kept, and added before
    borders_fit: bool  # whether each border copies one contiguous range of the interior


class Stretch(NamedTuple):
    """The resizing of one axis."""

    axis: int
    scale: Fraction  # 0 if the new length is given instead
    region: tuple[float, float]


class Equation(NamedTuple):
    """An Einsum equation with one label for each axis, including those of an ellipsis."""

    terms: list[str]
    result: str
    lengths: dict[str, Size]


class Geometry:
    """A node's resolved parameters. Reading one that its rule did not set is an AttributeError."""

    axis: int  # of an operator that works along one axis, counted from the front
    axes: tuple[int, ...]  # the axes that a reduction reduces, in ascending order
    order: tuple[int, ...]  # Transpose: the permutation
    cuts: Sequence[Cut]  # Slice
    padding: Padding  # Pad
    repeats: Shape  # Tile
    progression: tuple[Size, int]  # Range: the start and the step
    addressed: tuple[int, int]  # GatherND, ScatterND: the range of axes that an index addresses
    slides: Sequence[Slide]  # convolutions and pools: one for each spatial axis
    stretches: Sequence[Stretch]  # Resize
    framing: tuple[Size, Size]  # STFT: the length of a frame, and the step between frames
    equation: Equation  # Einsum
    activations: Sequence[tuple[Activation, ...]]  # recurrent operators: those of each direction
    length: Size  # CheckIndices, ExtendCache, ResizeTaps, Suppress: the length that an input holds
    captures: int  # control flow: how many inputs at the end are passed on to the bodies
