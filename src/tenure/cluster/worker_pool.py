"""The driver's view of its workers: who they are just now, and what to do when one is lost."""

import itertools
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenure.cluster.records import Address, device_name, worker_name
from tenure.cluster.rpc import Call, Peer, RpcEndpoint
from tenure.cluster.supervisor_process import SupervisorProcess
from tenure.cluster.thread_pool import start_thread
from tenure.cluster.wire import Wire
from tenure.cluster.worker import Worker
from tenure.core.cancellation import POLL_S, Cancellation
from tenure.core.devices import Device, DeviceList
from tenure.core.errors import Aborted, Closed, Error, Fail, FailedPrecondition

_log = logging.getLogger("tenure")
STARTING_LIMIT_S = 120.0  # for a worker to come up, be it the first time or as a replacement


@dataclass(frozen=True)
class WorkerInfo:
    """One life of a worker. Its replacement has the same name."""

    name: str
    host: str
    pid: int
    devices: tuple[Device, ...]


class Member(NamedTuple):
    worker: WorkerInfo
    peer: Peer  # for calls
    mailbox: Address  # for other workers

    @property
    def device(self) -> Device:
        return self.worker.devices[0]


class ClusterConfig(NamedTuple):
    workers: int
    threads: int
    memory_limit: int | None
    heartbeat_limit: float
    address: str | None  # of a running Ray


class WorkerPool:
    """`methods` are those that workers may call."""

    def __init__(self, terms: ClusterConfig, methods: Sequence[Callable[..., Any]]) -> None:
        self.terms = terms
        self.numbers = itertools.count()  # of steps, and of all that workers hold
        self._methods = methods
        self._process = os.getpid()
        self._members: dict[int, Member] = {}  # by task, lost or not
        self._error: Error | None = None
        self._parts = ExitStack()
        self._supervisor = SupervisorProcess(is_private=terms.address is None)
        self._parts.callback(self._supervisor.close)
        self._listener: threading.Thread | None = None
        try:
            self._listener = start_thread("tenure-keeper", self._listen)
            folder, cores = str(self._supervisor.folder), terms.workers * terms.threads
            self._supervisor.order("connect", address=terms.address, folder=folder, cores=cores)
            started = [self._await(task, Cancellation()) for task in range(terms.workers)]
        except BaseException:
            self.close()
            raise
        self._tasks = {member.device.name: task for task, member in enumerate(started)}

    @property
    def workers(self) -> tuple[WorkerInfo, ...]:
        return tuple(self._members[task].worker for task in range(self.terms.workers))

    @property
    def devices(self) -> DeviceList:
        return DeviceList(device for worker in self.workers for device in worker.devices)

    def member(self, device: str, stop: Cancellation) -> Member:
        """The worker that has the device. If that is being replaced, this waits."""
        self.check_process()
        member = self._members[task := self._tasks[device]]
        return member if member.peer.error is None else self._await(task, stop)

    def check_process(self) -> None:
        if os.getpid() != self._process:
            raise FailedPrecondition("a cluster serves only the process that made it, not a fork")

    @contextmanager
    def step(self, members: Sequence[Member], result: int | None = None) -> Iterator[int]:
        """A step's number. If it fails, all members drop what has arrived, and their `result`."""
        number = next(self.numbers)
        try:
            yield number
        except BaseException as error:
            for member in members:
                member.peer.notify(Worker.end_step, number)
                if result is not None:
                    member.peer.notify(Worker.drop, result)
            if isinstance(error, Aborted):
                self._call_roll(members)
            raise

    def close(self) -> None:
        if os.getpid() == self._process:
            self._error = self._error or Closed("the cluster is closed")
            self._supervisor.stop()
            if self._listener and threading.current_thread() is not self._listener:
                self._listener.join()
            self._parts.close()

    def _call_roll(self, members: Sequence[Member]) -> None:
        """A worker may miss another before the driver does. The next run should not find it out."""
        with suppress(Error):
            calls = [Call(member.peer, Worker.clock) for member in members]
            self.rpc.call_all(calls, Cancellation(self.terms.heartbeat_limit / 6))

    def _await(self, task: int, stop: Cancellation) -> Member:
        deadline = time.monotonic() + STARTING_LIMIT_S
        while (member := self._members.get(task)) is None or member.peer.error:
            if self._error is not None:
                raise copy(self._error)
            stop.check()
            if time.monotonic() > deadline:
                problem = f"{worker_name(task)} has not come up within {STARTING_LIMIT_S:g} s"
                raise Aborted(f"{problem}. Ray may have no host with {self._bundle()} to spare.")
            time.sleep(POLL_S)
        return member

    def _bundle(self) -> dict[str, int]:
        """What each worker reserves. In a private Ray there is nobody to reserve memory from."""
        memory = self.terms.address and self.terms.memory_limit
        return {"CPU": self.terms.threads} | ({"memory": memory} if memory else {})

    def _listen(self) -> None:
        try:
            for report in self._supervisor.reports():
                self._note(report)
            error: Error = Aborted(f"the cluster has lost Ray: {self._supervisor.last_log_line()}")
        except Error as failure:
            error = copy(failure)
        except Exception as problem:  # whoever waits for a worker must hear of it
            error = Aborted(f"the cluster has lost Ray: {problem!r}")
        self._error = self._error or error
        for member in self._members.values():
            self.rpc.lose(member.peer, self._error)

    def _note(self, report: dict[str, Any]) -> None:
        match report:
            case {"event": "connected", "host": host}:
                self._start_workers(host)
            case {"event": "started", "task": task, "incarnation": incarnation}:
                name = worker_name(task)
                device = Device(device_name(task), incarnation, report["memory_limit"])
                self._members[task] = Member(
                    WorkerInfo(name, report["host"], report["pid"], (device,)),
                    self.rpc.meet(Address(name, incarnation, report["calls"])),
                    Address(device.name, incarnation, report["mailbox"]),
                )
            case {"event": "ended", "task": task}:
                self._lose(self._members[task].peer, "its process has ended")
            case {"event": "failed", "task": task, "cause": cause} if task in self._members:
                _log.warning("%s could not be replaced yet: %s", worker_name(task), cause)
            case {"event": "failed", "cause": cause}:
                self._error = self._error or Fail(f"the cluster could not start: {cause}")

    def _start_workers(self, host: str) -> None:
        terms, secret = self.terms, secrets.token_bytes()
        wire = Wire("the driver", secrets.randbits(64), host, secret)
        self.rpc = RpcEndpoint(wire, self._methods, terms.heartbeat_limit, self._dismiss)
        self._parts.callback(self.rpc.close)
        environment = {"OMP_NUM_THREADS": str(terms.threads)}
        if terms.address is None and "HOME" in os.environ:
            environment["HOME"] = os.environ["HOME"]  # and so the user's cache
        given = {"secret": secret.hex(), "driver": wire.address, "environment": environment}
        given |= terms._asdict()
        self._supervisor.order("start", workers=terms.workers, bundle=self._bundle(), terms=given)

    def _dismiss(self, peer: Peer, cause: str) -> None:
        self._lose(peer, cause)
        self._supervisor.order("replace", incarnation=peer.address.incarnation)

    def _lose(self, peer: Peer, cause: str) -> None:
        error = self._error or Aborted(f"{peer.address.name} was lost: {cause}")
        if peer.error is None and self._error is None:
            _log.warning("%s. It is being replaced.", error)
        self.rpc.lose(peer, error)
