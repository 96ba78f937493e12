import gc
from concurrent.futures import ThreadPoolExecutor

import pytest

from tenure.core.dtypes import FLOAT32, INT32
from tenure.distributed.collectives import LocalResolver
from tenure.errors import Cancelled, FailedPrecondition, Internal, InvalidArgument
from tenure.plan.collectives import Kind
from tests.distributed.collectives.support import device, devices, join, request
from tests.support import run_script

MEMBERS = A, B, C = devices(3)


@pytest.fixture
def resolver():
    return LocalResolver()


@pytest.fixture
def complete(resolver):
    """A resolver whose group has all its members."""
    for member in MEMBERS:
        resolver.join_group(join(member, 3))
    return resolver


def start(resolver, member, dtype=FLOAT32, shape=(6,), **fields):
    return resolver.join_instance(request(member, 3, **fields), dtype, shape)


def broadcast(resolver, member, **fields):
    return start(resolver, member, kind=Kind.BROADCAST, **fields)


def assert_all_fail(futures, error_type, text=""):
    errors = [future.exception(0) for future in futures]
    assert {(type(error), str(error)) for error in errors} == {(error_type, str(errors[0]))}
    assert text in str(errors[0])
    assert len(set(map(id, errors))) == len(errors)


def test_all_wait_for_the_last_distinct_member(resolver):
    early = [resolver.join_group(join(member, 3)) for member in (C, A, A)]
    assert not any(future.done() for future in early)
    late = [resolver.join_group(join(member, 3)) for member in (B, C)]
    assert [future.result(0) for future in early + late] == [MEMBERS] * 5


def test_explicit_ranks(resolver):
    joins = [join(A, rank=1), join(A, rank=1), join(B, rank=0)]
    *_, last = map(resolver.join_group, joins)
    assert last.result(0) == (B, A)


@pytest.mark.parametrize(
    ("first", "second", "error_type"),
    [
        (join(A), join(B, size=3), Internal),
        (join(A), join(device(1, type="GPU")), Internal),
        (join(A), join(device(0, incarnation=2)), FailedPrecondition),
        (join(A, size=0), join(B), InvalidArgument),
        (join(A, rank=0), join(B, rank=2), InvalidArgument),
        (join(A, rank=0), join(B, rank=-1), InvalidArgument),
        (join(A, rank=0), join(B, rank=0), InvalidArgument),
        (join(A, rank=0), join(A, rank=1), InvalidArgument),
    ],
)
def test_a_bad_join_fails_its_group_for_good(resolver, first, second, error_type):
    futures = [resolver.join_group(each) for each in (first, second, first, join(B))]
    assert_all_fail(futures, error_type, "cannot join group 1")
    assert_all_fail([start(resolver, A)], FailedPrecondition, "cannot join group 1")
    assert resolver.join_group(join(A, size=1, group_key=2)).result(0) == (A,)


@pytest.mark.parametrize(
    ("intruder", "error_type"),
    [(device(3), Internal), (device(0, incarnation=2), FailedPrecondition)],
)
def test_a_bad_join_also_fails_a_complete_group(complete, intruder, error_type):
    waiting = broadcast(complete, B)
    joins = [complete.join_group(join(member, 3)) for member in (intruder, A)]
    assert_all_fail([waiting, *joins, start(complete, C)], error_type)


def test_cancelling_fails_an_incomplete_group_for_good(resolver):
    leaving, staying = (resolver.join_group(join(member, 3)) for member in (A, B))
    assert leaving.cancel()
    assert_all_fail([staying, resolver.join_group(join(C, 3))], Cancelled, A.name)


def test_cancelling_leaves_a_complete_group_alone(resolver):
    first = resolver.join_group(join(A))
    second = resolver.join_group(join(A))
    first.add_done_callback(lambda _: second.cancel())  # settled, but not yet told
    resolver.join_group(join(B))
    assert second.cancelled()
    assert resolver.join_group(join(A)).result(0) == (A, B)


def test_an_operation_needs_a_complete_group_that_it_belongs_to(resolver):
    assert_all_fail([start(resolver, A)], InvalidArgument, "no group 1")
    resolver.join_group(join(A))
    assert_all_fail([start(resolver, A)], FailedPrecondition, "yet to join")
    resolver.join_group(join(B))
    assert_all_fail([start(resolver, C)], InvalidArgument, "not in group 1")
    assert start(resolver, A).result(0).offsets == (0,)


@pytest.mark.parametrize(
    ("difference", "error_type"),
    [
        ({"kind": Kind.ALL_GATHER}, Internal),
        ({"dtype": INT32}, Internal),
        ({"shape": (2, 3)}, InvalidArgument),
    ],
)
def test_a_disagreement_fails_one_operation_for_all(complete, difference, error_type):
    early = broadcast(complete, A)
    odd = start(complete, B, **{"kind": Kind.BROADCAST} | difference)
    assert_all_fail([early, odd, broadcast(complete, C)], error_type, *difference)
    assert start(complete, A, instance_key=1).result(0)
    assert start(complete, A, step_id=1).result(0)


def test_a_broadcast_waits_for_everyone_to_learn_its_source(complete):
    futures = [broadcast(complete, B, is_source=True), broadcast(complete, A)]
    assert not any(future.done() for future in futures)
    futures.append(broadcast(complete, C))
    assert [future.result(0).source_rank for future in futures] == [1, 1, 1]


@pytest.mark.parametrize("sources", [(), (A, B), (B, C)])
def test_a_broadcast_needs_exactly_one_source(complete, sources):
    futures = [broadcast(complete, member, is_source=member in sources) for member in MEMBERS]
    assert_all_fail(futures, Internal, "needs one source")


def test_a_step_takes_its_records_with_it(complete):
    ending, lasting = broadcast(complete, A), broadcast(complete, A, step_id=1)
    complete.end_step(0)
    assert_all_fail([ending], Cancelled, "step 0 has ended")
    assert not lasting.done()
    complete.end_step(1)
    assert not complete._instances
    assert not complete._waiting


def test_callbacks_run_outside_the_lock(resolver):
    with ThreadPoolExecutor() as pool:
        answers = []
        resolver.join_group(join(A)).add_done_callback(
            lambda _: answers.append(pool.submit(resolver.join_group, join(B)).result(10))
        )
        resolver.join_group(join(B))
    assert answers[0].result(0) == (A, B)


def test_parked_work_owns_what_it_needs(complete):
    shape, answers = [6], []
    parked = broadcast(complete, A, shape=shape, is_source=True)
    parked.add_done_callback(lambda future: answers.append(future.result().source_rank))
    shape[0] = 7
    del parked
    gc.collect()
    broadcast(complete, B)
    assert broadcast(complete, C).result(0).source_rank == 0
    assert answers == [0]


def test_a_forked_child_keeps_the_groups_but_not_the_lock():
    printed = run_script("""
        import os, signal, threading, warnings
        from tenure.distributed.collectives import LocalResolver
        from tests.distributed.collectives.support import device, join

        warnings.simplefilter("ignore", DeprecationWarning)
        resolver, held = LocalResolver(), threading.Event()
        resolver.join_group(join(device(0)))

        def hold():
            with resolver._lock:
                held.set()
                threading.Event().wait()

        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        if os.fork() == 0:
            signal.alarm(10)
            print(len(resolver.join_group(join(device(1))).result(0)), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert printed == "2\n"
