"""The classes of plain data that may travel, and a plan reduced to those."""

from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

from tenure import ops
from tenure.core import sizes
from tenure.core.devices import Device
from tenure.core.dtypes import DType
from tenure.distributed.collectives import instances, requests
from tenure.jit.backend import ObjectCode
from tenure.plan import functions, splits, steps, views
from tenure.plan.source import PlanRequest
from tenure.plan.steps import HostStep, NativeStep, NestedStep, Partition, PrivateStep, Step
from tenure.runtime.frame import Limits


class Address(NamedTuple):
    """Where one life of one process listens."""

    name: str
    incarnation: int
    endpoint: str


@dataclass(frozen=True)
class Held:
    """Names a tensor that a worker holds."""

    number: int


class Summary(NamedTuple):
    """A tensor that a worker holds."""

    number: int
    dtype: DType
    shape: tuple[int, ...]


def worker_name(task: int) -> str:
    return f"/job:worker/replica:0/task:{task}"


def device_name(task: int) -> str:
    return f"{worker_name(task)}/device:CPU:0"


def _fields(kind: Any) -> tuple[str, ...]:
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind))
    return getattr(kind, "_fields", ())


_OWN = (
    kind
    for module in (sizes, functions, steps, splits, views, instances, requests)
    for kind in vars(module).values()
    if isinstance(kind, type) and kind.__module__ == module.__name__ and _fields(kind)
)
_ALL = (*_OWN, Address, Held, Summary, Device, Limits, PlanRequest, ObjectCode, ops.OperatorId)
RECORDS: dict[str, type] = {f"{kind.__module__}.{kind.__name__}": kind for kind in _ALL}
LAYOUTS = {kind: (name, _fields(kind)) for name, kind in RECORDS.items()}


def described(partition: Partition) -> Partition:
    """All that the driver shows of it, and nothing to run it with."""
    return replace(partition, steps=tuple(map(_described, partition.steps)), buffers=())


def _described(step: Step) -> Step:
    match step:
        case NativeStep(code=code):
            return replace(step, code=ObjectCode(code.symbol, b""), arguments=(), fault=None)
        case NestedStep(bodies=bodies):
            bodies = {
                name: body._replace(variants=tuple(map(described, body.variants)))
                for name, body in bodies.items()
            }
            return replace(step, attributes={}, bodies=bodies)
        case HostStep():
            return replace(step, attributes={})
        case PrivateStep():
            return replace(step, payload=None)
    return step
