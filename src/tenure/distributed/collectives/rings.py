"""The orders in which data travels round a group.

A ring visits the devices of a task one after another, so it enters and leaves each task once.
Rings with different offsets do so through different devices, which spreads the traffic.
"""

from collections.abc import Sequence

from tenure.core.devices import Device

PIECE_BYTES = 4 << 20


def ring(members: Sequence[Device], offset: int) -> list[int]:
    """Order the ranks task by task: reversed if `offset` < 0, then rotated left by its size."""
    order: list[int] = []
    for ranks in _ranks_by_task(members):
        if offset < 0:
            ranks.reverse()
        turn = abs(offset) % len(ranks)
        order += ranks[turn:] + ranks[:turn]
    return order


def default_offsets(members: Sequence[Device], tensor_bytes: int) -> tuple[int, ...]:
    """Choose enough rings to keep pieces small: at most two for each device of a task."""
    per_task = len(members) // len(_ranks_by_task(members))
    needed = -(-tensor_bytes // (len(members) * PIECE_BYTES))
    count = min(max(1, needed), 2 * per_task)
    stride = max(1, per_task // count)
    return tuple(i * stride * (-1 if i % 2 else 1) for i in range(count))


def _ranks_by_task(members: Sequence[Device]) -> list[list[int]]:
    tasks: dict[str, list[int]] = {}
    for rank, member in enumerate(members):
        tasks.setdefault(member.name.rpartition("/")[0], []).append(rank)
    return list(tasks.values())
