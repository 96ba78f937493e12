"""The resolver, where members wait until their group is complete and their operation agreed."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, Protocol

from tenure.core.dtypes import DType
from tenure.core.errors import Cancelled, Error, FailedPrecondition, InvalidArgument
from tenure.core.system.process import after_fork
from tenure.distributed.collectives.groups import GroupRecord, Members
from tenure.distributed.collectives.instances import Instance, InstanceRecord
from tenure.distributed.collectives.requests import CollectiveRequest, GroupKey, InstanceId, Join


class Resolver(Protocol):
    """Forms groups and matches operations. No call blocks, and each future ends exactly once."""

    def join_group(self, join: Join) -> Future[Members]:
        """Join a group. The future gives its members once all have joined. Repeating is safe.

        Cancelling the future fails the group for good, unless it is complete. If the join is a
        `CollectiveRequest`, its wait also ends when its operation fails, which leaves the group
        as it is.
        """

    def join_instance(
        self, request: CollectiveRequest, dtype: DType, shape: Sequence[int]
    ) -> Future[Instance]:
        """Join an operation of a complete group. Only a broadcast waits for everyone."""

    def fail_instance(self, instance_id: InstanceId, error: Error) -> None:
        """Fail every member that waits here for this operation, or comes later."""


class LocalResolver:
    """A `Resolver` that keeps the groups and operations in this process."""

    def __init__(self) -> None:
        self._groups: dict[GroupKey, GroupRecord] = {}
        self.reset_operations()
        _resolvers.add(self)

    def join_group(self, join: Join) -> Future[Members]:
        future: Future[Members] = Future()
        with self._changing():
            group = self._groups.setdefault(join.group_key, GroupRecord(join))
            group.admit(join)
            purpose = (
                self._instances[join.instance_id] if isinstance(join, CollectiveRequest) else group
            )
            self._waiting[future] = lambda: group.error or group.members or purpose.error
        future.add_done_callback(partial(self._fail_if_abandoned, group, join))
        return future

    def join_instance(
        self, request: CollectiveRequest, dtype: DType, shape: Sequence[int]
    ) -> Future[Instance]:
        future: Future[Instance] = Future()
        key, name = request.group_key, request.device.name
        with self._changing():
            group = self._groups.get(key)
            if group is None:
                self._waiting[future] = lambda: InvalidArgument(f"there is no group {key!r}")
            elif group.members is None:
                why = group.error.detail if group.error else "some members have yet to join"
                self._waiting[future] = lambda: FailedPrecondition(f"group {key!r}: {why}")
            elif all(member.name != name for member in group.members):
                self._waiting[future] = lambda: InvalidArgument(f"{name} is not in group {key!r}")
            else:
                record = self._instances[request.instance_id]
                record.admit(request, dtype, tuple(shape), group.members)
                self._waiting[future] = lambda: group.error or record.error or record.instance
        return future

    def fail_instance(self, instance_id: InstanceId, error: Error) -> None:
        with self._changing():
            self._instances[instance_id].fail(error)

    def end_step(self, step_id: int) -> None:
        """Drop the step's operations, in every group. Call it once its members have returned."""
        with self._changing():
            for instance_id in list(self._instances):
                if instance_id.step_id == step_id:
                    self._instances.pop(instance_id).fail(Cancelled(f"step {step_id} has ended"))

    def _fail_if_abandoned(self, group: GroupRecord, join: Join, future: Future[Members]) -> None:
        if not future.cancelled():
            return
        with self._changing():
            if group.members is None:
                group.fail(
                    Cancelled(f"{join.device.name} stopped waiting for group {join.group_key!r}")
                )

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Hold the lock. Then, outside it, answer the futures that the change has settled."""
        with self._lock:
            yield
            settled = [
                (future, answer)
                for future, ask in self._waiting.copy().items()
                if (answer := ask()) and self._waiting.pop(future, None)
            ]
        for future, answer in settled:
            if not future.set_running_or_notify_cancel():
                continue
            if isinstance(answer, Error):
                future.set_exception(copy(answer))  # its own, or tracebacks would pile up
            else:
                future.set_result(answer)

    def reset_operations(self) -> None:
        """Forget all operations. A forked child keeps the groups, but not the busy threads."""
        self._lock = threading.RLock()  # reentrant, for finalisers
        self._instances: defaultdict[InstanceId, InstanceRecord] = defaultdict(InstanceRecord)
        self._waiting: dict[Future[Any], Callable[[], Members | Instance | Error | None]] = {}


_resolvers: weakref.WeakSet[LocalResolver] = weakref.WeakSet()


def _after_fork() -> None:
    for resolver in _resolvers:
        resolver.reset_operations()


after_fork(_after_fork)
