"""Devices and requests for the tests of collectives."""

from tenure.core.devices import Device, DeviceName
from tenure.distributed.collectives import CollectiveRequest, Join
from tenure.plan.collectives import Kind


def device(index, task=0, type="CPU", incarnation=1):
    return Device(f"/job:worker/replica:0/task:{task}/device:{type}:{index}", incarnation)


def devices(*per_task):
    """In rank order."""
    return tuple(device(i, task) for task, count in enumerate(per_task) for i in range(count))


def join(member, size=2, **fields):
    """By default, a member's rank is its task plus its id, of which tests vary only one."""
    name = DeviceName.parse(member.name)
    rank = name.task + name.id
    return Join(**{"group_key": 1, "group_size": size, "device": member, "rank": rank} | fields)


def request(member, size=2, **fields):
    defaults = {"step_id": 0, "instance_key": 0, "kind": Kind.ALL_REDUCE}
    return CollectiveRequest(**vars(join(member, size)) | defaults | fields)
