"""Describes how a model is split over devices, and along which axes its batches can be cut."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

Way: TypeAlias = Literal["data", "pipeline", "tensor", "auto"]
WAYS = get_args(Way)
WILL_NOT_PAY = "splitting this model will not pay, so it runs on one device"


class Link(NamedTuple):
    """The cost of getting a tensor from one device's step to another's."""

    latency: float  # seconds
    bandwidth: float  # bytes a second


BETWEEN_THREADS = Link(150e-6, 2e9)  # includes waits for the interpreter lock, and copies


class Split(NamedTuple):
    """The split that the user asked for, and what the cost model knows of the devices."""

    way: Way | None = None  # None: as the model's annotations say, or else on the first device
    memory_limits: tuple[int | None, ...] = ()  # by device; later devices may be left out
    link: Link = BETWEEN_THREADS
    threads: int = 1  # threads of each device
    shares_threads: bool = False  # whether one device alone could use the threads of all


UNSPLIT = Split()


class BatchAxes(NamedTuple):
    """The axis of each input and output that counts the rows of a batch.

    Row i of each output depends only on row i of these inputs, and on the whole of any other.
    """

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
