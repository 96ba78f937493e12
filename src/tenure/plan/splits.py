"""How a model is to be split over devices, and along which axes its batches may be."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias, get_args

Way: TypeAlias = Literal["data", "pipeline", "tensor", "auto"]
WAYS = get_args(Way)
WILL_NOT_PAY = "splitting this model will not pay, so it runs on one device"


class Link(NamedTuple):
    """What it costs to get a tensor from one device's step to another's."""

    latency: float  # seconds
    bandwidth: float  # bytes a second


BETWEEN_THREADS = Link(150e-6, 2e9)  # with the waits for the interpreter lock, and the copies


class Split(NamedTuple):
    """What was asked for, and all that the cost model knows of the devices."""

    way: Way | None = None  # None: as the model's annotations say, or else on the first device
    memory_limits: tuple[int | None, ...] = ()  # of the first so many devices
    link: Link = BETWEEN_THREADS
    threads: int = 1  # of each device
    shares_threads: bool = False  # whether one device alone could use those of all


UNSPLIT = Split()


class BatchAxes(NamedTuple):
    """The axis of each input and output that counts the rows of a batch.

    Row i of each output depends only on row i of these inputs, and on the whole of any other.
    """

    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
