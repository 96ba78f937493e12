"""Eager tensors that live on workers, and the calls and collectives that make them."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from tenure.api.eager import Eager
from tenure.api.groups import Group
from tenure.api.tensors import Tensor, as_array
from tenure.cluster.fleet import Member
from tenure.cluster.records import Held, Summary
from tenure.cluster.switchboard import Call
from tenure.cluster.worker import Worker
from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import Array, DType
from tenure.runtime.collectives import Kind, Request
from tenure.runtime.collectives.instances import InstanceRecord
from tenure.runtime.devices import Device
from tenure.runtime.functions import Definitions, FunctionId

if TYPE_CHECKING:
    from tenure.api.context import Context
    from tenure.cluster.context import Cluster

_MOST_RESULTS = 1024  # of one call


class RemoteTensor(Tensor):
    """It is lost with its worker, and with the cluster."""

    __slots__ = ("_dtype", "_member", "_number", "_shape")
    _context: Cluster

    def __init__(self, cluster: Cluster, member: Member, summary: Summary) -> None:
        self._context, self._member, self._device = cluster, member, member.device
        self._number, self._dtype, self._shape = summary
        weakref.finalize(self, member.peer.tell, Worker.drop, summary.number).atexit = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def _array(self) -> Array:  # type: ignore[override]
        """A copy, from the worker."""
        cluster, stop = self._context, Cancellation()
        with cluster._resources.owner.lease(stop):
            cluster._fleet.check_process()
            call = Call(self._member.peer, Worker.fetch, self._number)
            return cluster._fleet.switchboard.ask(call, stop)

    def numpy(self) -> Array:
        return self._array

    def to(self, device: str | Device) -> Tensor:
        cluster, stop = self._context, Cancellation()
        with cluster._resources.owner.lease(stop):
            return self._on(cluster._member(device, stop), stop)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, {self.dtype}, {self.device})"

    def _on(self, target: Member, stop: Cancellation) -> RemoteTensor:
        source, fleet = self._member, self._context._fleet
        source.peer.check()
        if target is source:
            return self
        ends, number = (source.mailbox, target.mailbox), next(fleet.numbers)
        with fleet.step([source, target], number) as step:
            calls: list[Call[Any]] = [
                Call(source.peer, Worker.send, step, ends, self._number),
                Call(target.peer, Worker.receive, step, ends, number),
            ]
            return RemoteTensor(self._context, target, fleet.switchboard.ask_all(calls, stop)[1])


def place(cluster: Cluster, given: Any, target: Member, stop: Cancellation) -> RemoteTensor:
    """An input, on the worker that needs it."""
    if isinstance(given, Tensor):
        cluster._check_movable(given, target.device)
        assert isinstance(given, RemoteTensor)
        return given._on(target, stop)
    fleet = cluster._fleet
    with fleet.step([target], number := next(fleet.numbers)):
        summary = fleet.switchboard.ask(
            Call(target.peer, Worker.keep, number, as_array(given)), stop
        )
        return RemoteTensor(cluster, target, summary)


class RemoteEager(Eager):
    """The worker plans each call, and keeps the plan."""

    def call(
        self,
        context: Context,
        callee: FunctionId,
        functions: Definitions,
        inputs: Sequence[Any],
        attributes: dict[str, Any],
        cancellation: Cancellation | None = None,
    ) -> list[Tensor]:
        cluster: Cluster = context  # type: ignore[assignment]
        fleet, stop = cluster._fleet, Cancellation(attributes.pop("timeout", None))
        ours = (x._device for x in inputs if isinstance(x, Tensor) and x._context is cluster)
        with cluster._resources.owner.lease(stop):
            target = cluster._member(attributes.pop("device", None) or next(ours, None), stop)
            inputs = [
                place(cluster, x, target, stop) if isinstance(x, Tensor) else x for x in inputs
            ]
            # The results' numbers lie in a range of their own, below all others.
            first = -_MOST_RESULTS * (next(fleet.numbers) + 1)
            order = first, callee, [*functions.values()], [*map(_plain, inputs)], attributes
            try:
                summaries = fleet.switchboard.ask(Call(target.peer, Worker.call, *order), stop)
            except BaseException:
                target.peer.tell(Worker.drop, *range(first, first + _MOST_RESULTS))
                raise
            return [RemoteTensor(cluster, target, summary) for summary in summaries]


def _plain(given: Any) -> Any:
    """Numbers and lists stay as they are, since they take the dtype that the operator implies."""
    if isinstance(given, RemoteTensor):
        return Held(given._number)
    return given if isinstance(given, int | float | str | list | tuple | None) else as_array(given)


class RemoteGroup(Group):
    """The leader knows each tensor's type, so it settles an operation before it orders it."""

    _context: Cluster

    def _operate(
        self,
        kind: Kind,
        tensors: Sequence[Any],
        cancellation: Cancellation,
        source: int | None,
        parameters: dict[str, Any],
    ) -> list[Tensor]:
        cluster, fleet = self._context, self._context._fleet
        members = [fleet.member(device.name, cancellation) for device in self.devices]
        inputs = [
            place(cluster, *pair, cancellation) for pair in zip(tensors, members, strict=True)
        ]
        devices, record = tuple(member.device for member in members), InstanceRecord()
        with fleet.step(members, number := next(fleet.numbers)) as step:
            for rank, tensor in enumerate(inputs):
                request = Request(
                    **vars(self._team.joins[rank]),
                    step_id=step,
                    instance_key=0,
                    kind=kind,
                    is_source=rank == source,
                    **parameters,
                )
                record.admit(request, tensor.dtype, tensor.shape, devices)
            if record.error:
                raise copy(record.error)  # this frame holds the record, which would make a cycle
            assert record.instance is not None
            ranks = [member.mailbox for member in members]
            terms = kind, request.op, request.axis, record.instance
            calls = [
                Call(member.peer, Worker.collective, step, ranks, tensor._number, number, terms)
                for member, tensor in zip(members, inputs, strict=True)
            ]
            summaries = fleet.switchboard.ask_all(calls, cancellation)
            return [RemoteTensor(cluster, m, s) for m, s in zip(members, summaries, strict=True)]
