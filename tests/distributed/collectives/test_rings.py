import pytest

from tenure.distributed.collectives.rings import default_offsets, ring
from tests.distributed.collectives.support import devices

MIB = 1 << 20


@pytest.mark.parametrize(
    ("offset", "first_task", "rank", "position"),
    [
        (0, [0, 1, 2, 3, 4, 5, 6, 7], 0, 0),
        (4, [4, 5, 6, 7, 0, 1, 2, 3], 0, 4),
        (-4, [3, 2, 1, 0, 7, 6, 5, 4], 0, 3),
        (3, [3, 4, 5, 6, 7, 0, 1, 2], 3, 0),
        (-3, [4, 3, 2, 1, 0, 7, 6, 5], 3, 1),
        (11, [3, 4, 5, 6, 7, 0, 1, 2], 3, 0),
    ],
)
def test_rings_of_equal_tasks(offset, first_task, rank, position):
    order = ring(devices(8, 8, 8), offset)
    assert order == [start + r for start in (0, 8, 16) for r in first_task]
    assert order.index(rank) == position


def test_rings_of_unequal_tasks():
    assert ring(devices(3, 2), 1) == [1, 2, 0, 4, 3]
    assert ring(devices(3, 2), -1) == [1, 0, 2, 3, 4]


def test_a_ring_keeps_a_task_together_when_explicit_ranks_do_not():
    a0, a1, b0, b1 = devices(2, 2)
    assert ring([a0, b0, a1, b1], 0) == [0, 2, 1, 3]


@pytest.mark.parametrize(
    ("size", "offsets"),
    [(0, (0,)), (96, (0,)), (96 * MIB, (0,)), (144 * MIB, (0, -4)), (300 * MIB, (0, -2, 4, -6))],
)
def test_default_offsets(size, offsets):
    assert default_offsets(devices(8, 8, 8), size) == offsets


def test_there_are_at_most_two_rings_per_device_of_a_task():
    members = devices(1, 1, 1, 1)
    assert [ring(members, o) for o in default_offsets(members, 100 * MIB)] == [[0, 1, 2, 3]] * 2
