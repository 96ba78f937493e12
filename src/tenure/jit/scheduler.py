"""The native half of the thread pool: how a caller walks a step table, and how workers help.

A caller offers each step's tasks at a *counter*, as numbered tickets, and takes tickets itself. It
waits only for tickets that were taken, never for a worker to arrive. A worker touches a job's
memory only while it holds a ticket, and the caller does not return until every ticket is back. So
no worker can see a job after its run has ended.

A step table is an int32 array. It starts with one offset per step, and one more for the end.
Between two offsets lie pairs of register numbers; each pair adds up to one word. The words of a
step are its kernel's address, its number of tasks, and the kernel's arguments.

The enums give offsets in 64-bit words. Words that different threads write share no cache line.
"""

from enum import IntEnum

from tenure.core.dtypes import INT32, INT64
from tenure.jit.control import Variable, loop, repeat, when
from tenure.jit.functions import AGAIN, FAULT_VALUE, FAULTED, ROUND, Routine, call_kernel, relax
from tenure.jit.memory import Atomic, Pointer, choose
from tenure.jit.primitives import lock, now, unlock, wait, wake, yield_core
from tenure.jit.values import Index, Value, maximum, minimum, select

IDLE_SPIN_NS = 50_000  # long enough to bridge two calls made back to back
BUSY_SPIN_NS = 500_000  # while a run is under way, its next step is about to come
_YIELD_AFTER_NS = 10_000  # a thread that has spun this long lets others run
_MAX_SHARES = 16
_CURSOR_STRIDE = 16  # words, so that cursors share no cache line


class Counter(IntEnum):
    """The layout of a counter, at which a caller offers one step's tickets to workers."""

    LEFT = 0  # tickets not yet taken
    JOB = 1
    MAX_HELPERS = 2  # how many workers may help
    HELPERS = 3
    RETURNED = 16  # tickets that workers have finished
    IN_USE = 32
    SIZE = 48


class Pool(IntEnum):
    """The layout of the state that all callers and workers share."""

    THREADS = 0  # workers, plus one
    STOPPING = 1
    STARTED = 2
    RUNNING = 16  # callers, and workers that are helping
    LOOKING = 32  # workers that are awake and not helping
    ASLEEP = 48
    PERMITS = 49  # wake-ups granted and not yet used
    MUTEX = 64
    CONDITION = 80
    COUNTERS = 96  # one per thread: more callers than that leave no core for a worker


class Job(IntEnum):
    """The layout of one run's state: its step table, its position and the current step."""

    PRIVATE_COUNTER = 0
    TABLE = 48
    REGISTERS = 49
    STEP = 50  # advances as the walk goes
    LAST_STEP = 51  # exclusive
    TICKET = 52  # where a paused step resumes
    THREADS = 53
    SLICE_NS = 54
    SPENT_NS = 55  # grows with each walk
    KERNEL = 64
    TASKS = 65
    CURSORS = 80  # for each share of a step's tasks, how many have been begun
    ARGUMENTS = CURSORS + _MAX_SHARES * _CURSOR_STRIDE + 4


JOB_FAULTED, JOB_FAULT_VALUE = Job.ARGUMENTS + FAULTED, Job.ARGUMENTS + FAULT_VALUE
JOB_ROUND, JOB_AGAIN = Job.ARGUMENTS + ROUND, Job.ARGUMENTS + AGAIN


@Routine
def walk(pool: Pointer, job: Pointer) -> None:
    """Run steps until the last one ends, a task faults, or the time slice is over."""
    began = now()
    until = began + job[Job.SLICE_NS]
    Atomic(pool + Pool.RUNNING).add(1)
    counter = _open_counter(pool, job)
    with repeat() as leave_if:
        leave_if(job[Job.STEP] >= job[Job.LAST_STEP])
        _read_step(job)
        with when(job[Job.TASKS] > 0):
            _run_step(pool, job, counter, until)
        leave_if((job[Job.TICKET] < job[Job.TASKS]) | (job[JOB_FAULTED] != 0))
        again = job[JOB_AGAIN]
        job[JOB_ROUND] = (job[JOB_ROUND] + 1) * again
        job[Job.STEP] += 1 - again
        job[Job.TICKET] = job[JOB_AGAIN] = 0
        leave_if(now() > until)
    job[Job.SPENT_NS] += now() - began
    Atomic(counter + Counter.IN_USE).write(0)
    Atomic(pool + Pool.RUNNING).add(-1)


@Routine
def work(pool: Pointer) -> None:
    """The main loop of a worker thread."""
    thread = Atomic(pool + Pool.STARTED).add(1) + 1
    Atomic(pool + Pool.LOOKING).add(1)
    idle_since = Variable(now())
    with repeat() as leave_if:
        leave_if(Atomic(pool + Pool.STOPPING).read() != 0)
        for index in loop(pool[Pool.THREADS]):
            counter = _counter(pool, index)
            with when(_can_help(pool, counter)):
                _help(pool, counter, thread)
                idle_since.value = now()
        relax()
        spin_ns = select(Atomic(pool + Pool.RUNNING).read() > 0, BUSY_SPIN_NS, IDLE_SPIN_NS)
        idle = now() - idle_since.value
        with when(idle > _YIELD_AFTER_NS):
            yield_core()  # the caller may be waiting for this very core
        with when(idle > spin_ns):
            _sleep(pool)
            idle_since.value = now()


def _open_counter(pool: Pointer, job: Pointer) -> Pointer:
    """Reserve a counter that workers watch or, failing that, use the job's private one."""
    found = Variable(-1)
    for index in loop(select(job[Job.THREADS] > 1, pool[Pool.THREADS], 0)):
        with when(found.value < 0):
            free = Atomic(_counter(pool, index) + Counter.IN_USE).exchange(1) == 0
            found.value = select(free, index, -1)
    public = found.value >= 0
    counter = choose(public, _counter(pool, found.value), job + Job.PRIVATE_COUNTER)
    counter.store_pointer(Counter.JOB, job)
    Atomic(counter + Counter.MAX_HELPERS).write(select(public, job[Job.THREADS] - 1, 0))
    return counter


def _read_step(job: Pointer) -> None:
    table = job.load_pointer(Job.TABLE, INT32)
    registers = job.load_pointer(Job.REGISTERS, INT64)
    start, stop = (table[job[Job.STEP] + i].astype(INT64) for i in (0, 1))

    def word(number: Index) -> Value:
        first, second = (table[start + 2 * number + i].astype(INT64) for i in (0, 1))
        return registers[first] + registers[second]

    job[Job.KERNEL], job[Job.TASKS] = word(0), word(1)
    for argument in loop((stop - start) // 2 - 2):
        job[Job.ARGUMENTS + argument] = word(2 + argument)


def _run_step(pool: Pointer, job: Pointer, counter: Pointer, until: Value) -> None:
    """Do the caller's part of a step. It keeps the first ticket, so a lone task stays local."""
    tasks, first = job[Job.TASKS], job[Job.TICKET]
    left, returned = Atomic(counter + Counter.LEFT), Atomic(counter + Counter.RETURNED)
    ticket, mine = Variable(first), Variable(0)
    for share in loop(select(first == 0, _shares(job), 0)):
        _cursor(job, share).write(0)
    returned.write(0)
    left.write(tasks - first - 1)
    with repeat() as leave_if:
        _wake_workers(pool, counter)
        _run_task(job, ticket.value, 0)
        mine.value += 1
        leave_if((Atomic(job + JOB_FAULTED).read() != 0) | (now() > until))
        remaining = left.add(-1)
        leave_if(remaining <= 0)
        ticket.value = tasks - remaining
    taken = tasks - maximum(left.exchange(0), 0)
    waiting_since = now()
    with repeat() as leave_if:
        leave_if(returned.read() == taken - first - mine.value)
        relax()
        with when(now() - waiting_since > _YIELD_AFTER_NS):
            yield_core()  # the worker that holds a ticket may need this core
    job[Job.TICKET] = taken


def _can_help(pool: Pointer, counter: Pointer) -> Value:
    return (Atomic(counter + Counter.LEFT).read() > 0) & (_room_for_helpers(pool, counter) > 0)


def _room_for_helpers(pool: Pointer, counter: Pointer) -> Value:
    """How many more workers a job may have, without more threads running than there are cores."""
    room = Atomic(counter + Counter.MAX_HELPERS).read() - Atomic(counter + Counter.HELPERS).read()
    return minimum(room, pool[Pool.THREADS] - Atomic(pool + Pool.RUNNING).read())


def _help(pool: Pointer, counter: Pointer, thread: Value) -> None:
    helpers, running = Atomic(counter + Counter.HELPERS), Atomic(pool + Pool.RUNNING)
    with when(helpers.add(1) < Atomic(counter + Counter.MAX_HELPERS).read()):
        running.add(1)
        Atomic(pool + Pool.LOOKING).add(-1)
        finished = Variable(0)
        with repeat() as leave_if:
            remaining = Atomic(counter + Counter.LEFT).add(-1)
            leave_if(remaining <= 0)
            job = counter.load_pointer(Counter.JOB, INT64)
            _run_task(job, job[Job.TASKS] - remaining, thread)
            finished.value += 1
        Atomic(counter + Counter.RETURNED).add(finished.value)
        Atomic(pool + Pool.LOOKING).add(1)
        running.add(-1)
    helpers.add(-1)


def _run_task(job: Pointer, ticket: Value, thread: Index) -> None:
    """Spend a ticket on any one task that has not been begun.

    A thread works through its own share of consecutive tasks before it turns to the others'. So
    from step to step it keeps to one part of the data, which its cache holds.
    """
    tasks, shares = job[Job.TASKS], _shares(job)
    task, share = Variable(ticket), Variable(thread % shares)
    with when(shares > 1), repeat() as leave_if:
        start, stop = (tasks * (share.value + edge) // shares for edge in (0, 1))
        task.value = start + _cursor(job, share.value).add(1)
        leave_if(task.value < stop)
        share.value = (share.value + 1) % shares
    call_kernel(job.load_pointer(Job.KERNEL, INT64), job + Job.ARGUMENTS, task.value, thread)


def _shares(job: Pointer) -> Value:
    return minimum(minimum(job[Job.THREADS], job[Job.TASKS]), _MAX_SHARES)


def _cursor(job: Pointer, share: Index) -> Atomic:
    return Atomic(job + Job.CURSORS + share * _CURSOR_STRIDE)


def _wake_workers(pool: Pointer, counter: Pointer) -> None:
    """Wake workers if there is work for them. One that falls asleep just now is woken next time."""
    asleep, looking = Atomic(pool + Pool.ASLEEP), Atomic(pool + Pool.LOOKING)
    with when(asleep.read() > 0):
        useful = minimum(_room_for_helpers(pool, counter), Atomic(counter + Counter.LEFT).read())
        wanted = useful - looking.read()
        with when(wanted > 0):
            lock(pool + Pool.MUTEX)
            woken = minimum(wanted, asleep.read())
            asleep.add(-woken)
            looking.add(woken)
            pool[Pool.PERMITS] += woken
            unlock(pool + Pool.MUTEX)
            for _ in loop(woken):
                wake(pool + Pool.CONDITION)


def _sleep(pool: Pointer) -> None:
    lock(pool + Pool.MUTEX)
    Atomic(pool + Pool.LOOKING).add(-1)
    Atomic(pool + Pool.ASLEEP).add(1)
    with repeat() as leave_if:
        leave_if((pool[Pool.PERMITS] > 0) | (Atomic(pool + Pool.STOPPING).read() != 0))
        wait(pool + Pool.CONDITION, pool + Pool.MUTEX)
    pool[Pool.PERMITS] -= 1
    unlock(pool + Pool.MUTEX)


@Routine
def stop(pool: Pointer) -> None:
    lock(pool + Pool.MUTEX)
    Atomic(pool + Pool.STOPPING).write(1)
    unlock(pool + Pool.MUTEX)
    wake(pool + Pool.CONDITION, everyone=True)


def _counter(pool: Pointer, index: Index) -> Pointer:
    return pool + Pool.COUNTERS + index * Counter.SIZE
