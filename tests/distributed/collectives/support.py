"""Devices and requests for the tests of collectives."""

from tenure.core.devices import Device
from tenure.core.dtypes import FLOAT32
from tenure.distributed.collectives.requests import CollectiveRequest, InstanceId, Operation
from tenure.plan.collectives import Kind


def device(index, task=0, type="CPU", incarnation=1):
    return Device(f"/job:worker/replica:0/task:{task}/device:{type}:{index}", incarnation)


def devices(*per_task):
    """In rank order."""
    return tuple(device(i, task) for task, count in enumerate(per_task) for i in range(count))


def request(member, step_id=0, instance_key=0, dtype=FLOAT32, shape=(6,), **fields):
    operation = Operation(**{"kind": Kind.ALL_REDUCE} | fields)
    instance_id = InstanceId(1, step_id, instance_key)
    return CollectiveRequest(instance_id, member.name, operation, dtype, shape)
