"""The commands that the driver sends to the Ray supervisor, and the events that come back."""

from typing import NamedTuple, TypeAlias

from tenure.cluster.records import Address


class WorkerConfig(NamedTuple):
    """What a worker needs to start, and to reach the driver."""

    secret: bytes
    driver: Address
    heartbeat_limit: float
    memory_limit: int | None


class Connect(NamedTuple):
    """Join the Ray at `address`, or start a private one with so many cores."""

    address: str | None
    cores: int


class Start(NamedTuple):
    """Start the workers, each of which reserves `bundle`, and keep them running."""

    workers: int
    bundle: dict[str, int]
    environment: dict[str, str]
    config: WorkerConfig


class Replace(NamedTuple):
    """Kill a worker, and start another in its place."""

    incarnation: int


class Connected(NamedTuple):
    """Ray is ready, and workers can reach the driver's host at this address."""

    host: str


class Started(NamedTuple):
    """A worker is ready."""

    task: int
    host: str
    pid: int
    memory_limit: int
    rpc: Address
    mailbox: Address


class Ended(NamedTuple):
    """A worker's process has ended."""

    task: int


class Failed(NamedTuple):
    """A worker could not start or, without a task, a command failed."""

    task: int | None
    cause: str


Command: TypeAlias = Connect | Start | Replace
Event: TypeAlias = Connected | Started | Ended | Failed
