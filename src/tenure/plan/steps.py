"""A plan: steps, buffers, guards and object code. It is plain data, and holds no graph node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, TypeAlias

from tenure import ops
from tenure.core.devices import local_name
from tenure.core.dtypes import DType
from tenure.core.errors import Error
from tenure.core.sizes import Shape, Size, Symbol, substitute, symbol, symbols
from tenure.jit.backend import ObjectCode
from tenure.plan.collectives import Kind
from tenure.plan.recipes import Recipe
from tenure.plan.splits import BatchAxes
from tenure.plan.views import Operand, Resident, View

# Symbols that no model can name, since no value has an axis -1.
THREADS = symbol("threads", -1)  # of the pool
FAULT_VALUE = symbol("culprit", -1)  # the number that a kernel reported with its fault

Function: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]  # a private step, once loaded
Message: TypeAlias = tuple[str | Size | Shape, ...]
# Sizes of runs that earlier plans could not serve. The main graph has at most one, under "", and
# each body has one for each of its variants but the first, under its scope.
Examples: TypeAlias = Mapping[str, tuple[Mapping[Symbol, int], ...]]


def format_message(message: Message, known: Mapping[Symbol, int]) -> str:
    def text(part: str | Size | Shape) -> str:
        if isinstance(part, tuple):
            return str(tuple(substitute(size, known) for size in part))
        return part if isinstance(part, str) else str(substitute(part, known))

    return "".join(map(text, message))


class Origin(NamedTuple):
    """A node of the user's model."""

    name: str
    operator: str

    def __str__(self) -> str:
        return f"node {self.name!r} ({self.operator})"


class Guard(NamedTuple):
    """The plan is valid only if `excess` is zero.

    With a `violation`, the model is invalid otherwise. Without one, another plan will serve.
    """

    excess: Size
    violation: Message | None = None


class Fault(NamedTuple):
    """What it means when a kernel reports a fault."""

    error: type[Error]
    message: Message


class Fed(NamedTuple):
    name: str
    dtype: DType | None  # if kernels may read it
    symbols: tuple[Symbol, ...]  # the axes of the feed that the plan left open


class Constant(NamedTuple):
    recipe: Recipe


class DeviceConstant(NamedTuple):
    """Kept in the memory of a provider's device, and not on the host."""

    recipe: Recipe
    provider: str


class Computed(NamedTuple):
    """A small tensor that follows from sizes alone."""

    dtype: DType
    shape: tuple[int, ...]
    elements: Shape


class Temporary(NamedTuple):
    """Lives in a slot of the run's arena, which it shares with others that live at other times."""

    nbytes: Size
    slot: int = -1


class Result(NamedTuple):
    """Made anew for each run, written by kernels, and handed to the caller."""

    dtype: DType
    shape: Shape


class Returned(NamedTuple):
    """Whatever a step that is not native returns."""


Buffer: TypeAlias = Fed | Constant | DeviceConstant | Computed | Temporary | Result | Returned


@dataclass(frozen=True, kw_only=True)
class Step:
    kind: ClassVar[str]
    provider: str
    device: str
    origins: tuple[Origin, ...]
    reason: str = ""  # why a preferred provider did not take these nodes

    @property
    def nodes(self) -> tuple[str, ...]:
        """The names of the model's nodes that this step computes, or prepares data for."""
        return tuple(origin.name for origin in self.origins)

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(origin.operator for origin in self.origins)

    @property
    def action(self) -> str:
        """The kernel or operator that does the work."""
        return self.provider

    @property
    def operands(self) -> Sequence[Operand]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class NativeStep(Step):
    kind = "native"
    code: ObjectCode
    arguments: tuple[Size | View, ...]  # a view stands for the address of its first element
    tasks: Size
    fault: Fault | None = None
    products: Size = 0  # how many multiply-adds the plain algorithm takes, where those count

    @property
    def action(self) -> str:
        return self.code.symbol.rpartition("_")[0]

    @property
    def operands(self) -> Sequence[Operand]:
        return [argument for argument in self.arguments if isinstance(argument, View)]


@dataclass(frozen=True, kw_only=True)
class CallStep(Step):
    """A step that takes and returns Python objects."""

    inputs: tuple[Operand | None, ...]
    outputs: tuple[Operand, ...]
    binds: tuple[tuple[Symbol, int], ...] = ()  # sizes that depend on data, and their outputs

    @property
    def operands(self) -> Sequence[Operand]:
        return [operand for operand in (*self.inputs, *self.outputs) if operand is not None]


@dataclass(frozen=True, kw_only=True)
class HostStep(CallStep):
    kind = "host"
    operator: ops.OperatorId
    attributes: ops.Attributes
    keeps_inputs: bool = False  # an output may be a container, with an input inside

    @property
    def action(self) -> str:
        return self.operator.name


class Body(NamedTuple):
    """A subgraph. Its feeds and its outputs are named by their positions."""

    scope: str
    outputs: int
    variants: tuple[Partition, ...]  # a call takes the first whose guards hold


@dataclass(frozen=True, kw_only=True)
class NestedStep(HostStep):
    """Control flow. The operator gets each body as a function, in the attribute of its name."""

    kind = "nested"
    bodies: Mapping[str, Body]
    captures: int  # how many inputs at the end go to the bodies, and not to the operator


@dataclass(frozen=True, kw_only=True)
class PrivateStep(CallStep):
    kind = "private"
    payload: object  # plain data that only its provider understands


@dataclass(frozen=True, kw_only=True)
class DeviceStep(PrivateStep):
    """Its tensors are in the memory of its device. Its errors name their own nodes."""

    @property
    def action(self) -> str:
        return f"Compute on {local_name(self.device)}"


@dataclass(frozen=True, kw_only=True)
class CopyStep(CallStep):
    """Between the host's memory and that of its device. A feed may be there already."""

    kind = "transfer"
    to_host: bool

    @property
    def action(self) -> str:
        return f"Copy {'from' if self.to_host else 'to'} {local_name(self.device)}"


@dataclass(frozen=True, kw_only=True)
class TransferStep(CallStep):
    kind = "transfer"


@dataclass(frozen=True, kw_only=True)
class _EdgeStep(TransferStep):
    peer: str  # the device at the other end
    edge: str
    shape_only: bool  # for a device that needs sizes which depend on data, but not the data


@dataclass(frozen=True, kw_only=True)
class SendStep(_EdgeStep):
    @property
    def action(self) -> str:
        return "Send"


@dataclass(frozen=True, kw_only=True)
class RecvStep(_EdgeStep):
    @property
    def action(self) -> str:
        return "Recv"


@dataclass(frozen=True, kw_only=True)
class CollectiveStep(TransferStep):
    operation: Kind
    number: int  # among the partition's collectives, by which members pair them up
    group_size: int | None  # that the model expects
    axis: int

    @property
    def action(self) -> str:
        return self.operation.value


@dataclass(frozen=True, kw_only=True)
class AllReduceStep(TransferStep):
    """Sums the parts of a sharded product. Its members agree by having one plan."""

    members: tuple[str, ...]  # devices, in the order of their ring
    edge: str

    @property
    def action(self) -> str:
        return Kind.ALL_REDUCE.value


@dataclass(frozen=True)
class Partition:
    """One device's share of a plan, or one variant of a body."""

    device: str
    steps: tuple[Step, ...]
    buffers: tuple[Buffer, ...]
    guards: tuple[Guard, ...]
    outputs: Mapping[str, Operand]
    inherited: tuple[Symbol, ...] = ()  # from the graphs around a body

    @property
    def buffers_in_use(self) -> set[int]:
        used = (*(o for step in self.steps for o in step.operands), *self.outputs.values())
        return {operand.buffer for operand in used}

    @property
    def reads(self) -> set[str]:
        """The feeds whose contents it needs. Of the others it needs only dtype and shape."""
        buffers = (self.buffers[index] for index in self.buffers_in_use)
        return {buffer.name for buffer in buffers if isinstance(buffer, Fed)}

    @property
    def recipes(self) -> list[Recipe]:
        """Of its constants on the host, and those of its bodies."""
        nested = (step for step in self.steps if isinstance(step, NestedStep))
        bodies = (v for step in nested for body in step.bodies.values() for v in body.variants)
        own = [buffer.recipe for buffer in self.buffers if isinstance(buffer, Constant)]
        return own + [recipe for body in bodies for recipe in body.recipes]

    def walk(self, depth: int = 0) -> Iterator[tuple[int, Step]]:
        """Each step with its depth of nesting, and after a nested step those of its bodies."""
        for step in self.steps:
            yield depth, step
            for body in step.bodies.values() if isinstance(step, NestedStep) else ():
                for variant in body.variants:
                    yield from variant.walk(depth + 1)


@dataclass(frozen=True, repr=False)
class Plan:
    """Iterate over it for its steps, device by device, or print it."""

    partitions: tuple[Partition, ...]
    relied_on: frozenset[str]  # weights whose values shaped the plan
    examples: Examples  # that it was built from
    notes: tuple[str, ...] = ()  # rewrites that nearly matched, and why they did not
    way: str | None = None  # in which it is split. With "data", each partition is a whole replica.
    devices: tuple[str, ...] = ()  # that have a partition, whether or not it was lowered here
    batch_axes: BatchAxes | None = None  # if its rows are proven to be independent
    pieces: Size = 1  # the most that a batch is worth cutting into

    @staticmethod
    def joined(plans: Sequence[Plan]) -> Plan:
        """The whole, from plans that were each lowered for some of the devices."""
        parts = {part.device: part for plan in plans for part in plan.partitions}
        return replace(
            plans[0],
            partitions=tuple(parts[device] for device in plans[0].devices),
            relied_on=frozenset().union(*(plan.relied_on for plan in plans)),
        )

    @property
    def outputs(self) -> dict[str, Operand]:
        return {name: o for part in self.partitions for name, o in part.outputs.items()}

    @property
    def assumptions(self) -> list[Size]:
        """Sizes that must be zero for this plan to serve, though another plan could if not."""
        return [guard.excess for guard in self.partitions[0].guards if not guard.violation]

    def __iter__(self) -> Iterator[Step]:
        return (step for partition in self.partitions for _, step in partition.walk())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __str__(self) -> str:
        lines = [f"assuming {excess} == 0" for excess in self.assumptions]
        for partition in self.partitions:
            lines.append(f"on {partition.device}:")
            for number, (depth, step) in enumerate(partition.walk()):
                covered = ", ".join(f"{origin.operator} {origin.name!r}" for origin in step.origins)
                reason = f"  [{step.reason}]" if step.reason else ""
                start = f"{number:4}  {'  ' * depth}{step.provider}"
                lines.append(f"{start}  {step.action}: {covered}{reason}")
            lines += [
                f"{name!r} is copied from {local_name(output.device)}, unless it is bound there"
                for name, output in partition.outputs.items()
                if isinstance(output, Resident)
            ]
        return "\n".join([*lines, *self.notes])

    def __repr__(self) -> str:
        return f"<Plan of {len(self)} steps>"


class Phases:
    """When sizes become known. Phase 0 begins with a run, and another after each binding step."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.binders = [step for step in steps if isinstance(step, CallStep) and step.binds]
        self.count = len(self.binders) + 1
        self._births = {s: n for n, step in enumerate(self.binders, 1) for s, _ in step.binds}

    def of(self, *sizes: Size) -> int:
        return max((self._births.get(s, 0) for s in symbols(*sizes)), default=0)
