"""Resolves groups and collectives across workers. The driver is the leader, and holds all state."""

from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from copy import copy
from typing import TypeVar

from tenure.cluster.rpc import Call, Peer, RpcEndpoint
from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import DType
from tenure.core.errors import Cancelled, Error, Internal
from tenure.distributed.collectives import CollectiveRequest, Join, LocalResolver
from tenure.distributed.collectives.groups import Members
from tenure.distributed.collectives.instances import Instance
from tenure.distributed.collectives.requests import InstanceId

T = TypeVar("T")


class Leader:
    """The driver's methods that a `RemoteResolver` calls."""

    def __init__(self, resolver: LocalResolver) -> None:
        self._resolver = resolver
        self.methods = self.join_group, self.join_instance, self.fail_instance

    def join_group(self, stop: Cancellation, join: Join) -> Members:
        joined = self._resolver.join_group(join)
        try:
            return stop.wait(joined)
        except Cancelled:
            joined.cancel()
            raise

    def join_instance(
        self, stop: Cancellation, request: CollectiveRequest, dtype: DType, shape: tuple[int, ...]
    ) -> Instance:
        return stop.wait(self._resolver.join_instance(request, dtype, shape))

    def fail_instance(self, _: Cancellation, instance_id: InstanceId, error: Error) -> None:
        self._resolver.fail_instance(instance_id, error)


class RemoteResolver:
    """A `Resolver` that caches the leader's answers. `spawn` runs a function on another thread."""

    def __init__(
        self, rpc: RpcEndpoint, leader: Peer, spawn: Callable[[Callable[[], None]], object]
    ) -> None:
        self._call_driver, self._leader, self._spawn = rpc.call, leader, spawn
        self._groups: dict[Hashable, Members] = {}
        self._instances: dict[int, dict[Hashable, Instance]] = {}  # by step

    def join_group(self, join: Join) -> Future[Members]:
        question = join.group_key, join.group_size, join.device, join.rank

        def call(stop: Cancellation) -> Members:
            members = self._call_driver(Call(self._leader, Leader.join_group, join), stop)
            if len(members) != join.group_size:
                raise Internal(f"the leader gave {len(members)} of {join.group_size} members")
            self._groups[question] = members
            return members

        return self._answer(self._groups.get(question), call)

    def join_instance(
        self, request: CollectiveRequest, dtype: DType, shape: Sequence[int]
    ) -> Future[Instance]:
        question = request, dtype, tuple(shape)
        known = self._instances.setdefault(request.step_id, {})

        def call(stop: Cancellation) -> Instance:
            asking = Call(self._leader, Leader.join_instance, *question)
            known[question] = self._call_driver(asking, stop)
            return known[question]

        return self._answer(known.get(question), call)

    def fail_instance(self, instance_id: InstanceId, error: Error) -> None:
        self._instances.pop(instance_id.step_id, None)
        call = Call(self._leader, Leader.fail_instance, instance_id, copy(error))
        self._answer(None, lambda stop: self._call_driver(call, stop))

    def end_step(self, step_id: int) -> None:
        self._instances.pop(step_id, None)

    def _answer(self, known: T | None, call: Callable[[Cancellation], T]) -> Future[T]:
        future: Future[T] = Future()

        def settle() -> None:
            stop = Cancellation()
            future.add_done_callback(lambda _: stop.cancel("nobody waits for the answer"))
            try:
                answer = call(stop)
            except Error as error:
                if future.set_running_or_notify_cancel():
                    future.set_exception(copy(error))
            else:
                if future.set_running_or_notify_cancel():
                    future.set_result(answer)

        if known is not None:
            future.set_result(known)
        else:
            self._spawn(settle)
        return future
