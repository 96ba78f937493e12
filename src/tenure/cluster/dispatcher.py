"""Eager calls and collectives on tensors that live on workers."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from tenure.cluster.records import TensorInfo, TensorRef
from tenure.cluster.rpc import Call
from tenure.cluster.worker import Worker
from tenure.cluster.worker_pool import WorkerHandle, WorkerPool
from tenure.core import dlpack
from tenure.core.cancellation import Cancellation
from tenure.core.devices import Device
from tenure.core.dtypes import Array, DType
from tenure.distributed.collectives import CollectiveRequest
from tenure.distributed.collectives.instances import InstanceRecord
from tenure.distributed.device_group import DeviceGroup
from tenure.eager.tensors import CopyPolicy, Dispatcher, Tensor, as_array
from tenure.engine.resources import Resources
from tenure.plan.collectives import Kind
from tenure.plan.functions import Definitions, FunctionId

_MAX_RESULTS = 1024  # results of one call


class RemoteArray:
    """A tensor's elements on a worker. They are lost with the worker, and with the cluster."""

    def __init__(
        self, dispatcher: RemoteDispatcher, worker: WorkerHandle, info: TensorInfo
    ) -> None:
        self._dispatcher, self.worker = dispatcher, worker
        self.number, self.dtype, self.shape = info
        weakref.finalize(self, worker.peer.notify, Worker.drop, info.number).atexit = False

    def tensor(self) -> Tensor:
        return Tensor(self, self.worker.device, self._dispatcher)

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self._dispatcher.fetch(self), dtype)

    def __dlpack__(self, **keywords: Any) -> Any:
        return dlpack.to_capsule(self._dispatcher.fetch(self), **keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return np.empty(0).__dlpack_device__()


class RemoteDispatcher(Dispatcher):
    """A dispatcher that runs eager calls on workers, each of which builds and keeps its plans."""

    def __init__(self, resources: Resources, policy: CopyPolicy, pool: WorkerPool) -> None:
        super().__init__(resources, policy)
        self._pool = pool

    def place(self, data: Any, device: str | Device | None, dtype: DType | None) -> Tensor:
        with self.resources.owner.lease(stop := Cancellation()):
            return self._input(as_array(data, dtype), self._worker(device, stop), stop).tensor()

    def move(self, tensor: Tensor, device: str | Device) -> Tensor:
        with self.resources.owner.lease(stop := Cancellation()):
            return self._copy(tensor, self._worker(device, stop), stop).tensor()

    def fetch(self, array: RemoteArray) -> Array:
        """Copy the elements into this process."""
        with self.resources.owner.lease(stop := Cancellation()):
            self._pool.check_process()
            call = Call(array.worker.peer, Worker.fetch, array.number)
            return self._pool.rpc.call(call, stop)

    def call(
        self,
        callee: FunctionId,
        functions: Definitions,
        inputs: Sequence[Any],
        attributes: dict[str, Any],
    ) -> list[Tensor]:
        pool, stop = self._pool, Cancellation(attributes.pop("timeout", None))
        ours = (x.location for x in inputs if isinstance(x, Tensor) and x.dispatcher is self)
        with self.resources.owner.lease(stop):
            target = self._worker(attributes.pop("device", None) or next(ours, None), stop)
            inputs = [self._input(x, target, stop) if isinstance(x, Tensor) else x for x in inputs]
            # The results' numbers lie in a range of their own, below all others.
            first = -_MAX_RESULTS * (next(pool.numbers) + 1)
            arguments = first, callee, [*functions.values()], [*map(_plain, inputs)], attributes
            try:
                infos = pool.rpc.call(Call(target.peer, Worker.call, *arguments), stop)
            except BaseException:
                target.peer.notify(Worker.drop, *range(first, first + _MAX_RESULTS))
                raise
            return [RemoteArray(self, target, info).tensor() for info in infos]

    def collective(
        self,
        group: DeviceGroup,
        kind: Kind,
        tensors: Sequence[Any],
        cancellation: Cancellation,
        source: int | None,
        parameters: dict[str, Any],
    ) -> list[Tensor]:
        """Check a collective here, where all the tensors' types are known, and then run it."""
        pool = self._pool
        workers = [pool.worker(device.name, cancellation) for device in group.devices]
        inputs = [self._input(*pair, cancellation) for pair in zip(tensors, workers, strict=True)]
        devices, record = tuple(worker.device for worker in workers), InstanceRecord()
        with pool.step(workers, number := next(pool.numbers)) as step:
            for rank, array in enumerate(inputs):
                request = CollectiveRequest(
                    **vars(group.joins[rank]),
                    step_id=step,
                    instance_key=0,
                    kind=kind,
                    is_source=rank == source,
                    **parameters,
                )
                record.admit(request, array.dtype, array.shape, devices)
            if record.error:
                raise copy(record.error)  # this frame holds the record, which would make a cycle
            assert record.instance is not None
            ranks = [worker.mailbox for worker in workers]
            operation = kind, request.op, request.axis, record.instance
            calls = [
                Call(worker.peer, Worker.collective, step, ranks, array.number, number, operation)
                for worker, array in zip(workers, inputs, strict=True)
            ]
            results = zip(workers, pool.rpc.call_all(calls, cancellation), strict=True)
            return [RemoteArray(self, *result).tensor() for result in results]

    def _worker(self, device: str | Device | None, stop: Cancellation) -> WorkerHandle:
        return self._pool.worker(self.resources.find(device).name, stop)

    def _input(self, given: Any, target: WorkerHandle, stop: Cancellation) -> RemoteArray:
        """Put an input on the worker that needs it."""
        if isinstance(given, Tensor):
            self._check_movable(given, target.device)
            return self._copy(given, target, stop)
        with self._pool.step([target], number := next(self._pool.numbers)):
            call = Call(target.peer, Worker.keep, number, as_array(given))
            return RemoteArray(self, target, self._pool.rpc.call(call, stop))

    def _copy(self, tensor: Tensor, target: WorkerHandle, stop: Cancellation) -> RemoteArray:
        """Get the tensor's elements onto `target`, copying them only if they are elsewhere."""
        array, pool = tensor.storage, self._pool
        assert isinstance(array, RemoteArray)
        array.worker.peer.check()
        if (source := array.worker) is target:
            return array
        ends, number = (source.mailbox, target.mailbox), next(pool.numbers)
        with pool.step([source, target], number) as step:
            calls: list[Call[Any]] = [
                Call(source.peer, Worker.send, step, ends, array.number),
                Call(target.peer, Worker.receive, step, ends, number),
            ]
            return RemoteArray(self, target, pool.rpc.call_all(calls, stop)[1])


def _plain(given: Any) -> Any:
    """Convert an input for sending. Numbers and lists stay, so the operator decides their dtype."""
    if isinstance(given, RemoteArray):
        return TensorRef(given.number)
    return given if isinstance(given, int | float | str | list | tuple | None) else as_array(given)
