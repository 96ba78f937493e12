"""Times each step of a plan."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from tenure.api.session import InferenceSession
from tenure.api.values import OrtValue
from tenure.core.errors import InvalidArgument
from tenure.core.sizes import Symbol, substitute, symbols
from tenure.jit.pool import POOL
from tenure.plan.steps import THREADS, Step
from tenure.plan.views import Resident, View
from tenure.providers.cpu.peak import peak_flops
from tenure.runtime.trace import recording


@dataclass(frozen=True)
class StepTime:
    """A step's time per run, summed over a loop's iterations. Control flow includes its bodies."""

    step: Step
    seconds: float
    flops: int  # counted for plain matrix products, convolutions and attention; otherwise 0
    share_of_peak: float  # above 1 where Winograd's algorithm or a mask saves arithmetic
    # The shapes that the step reads and writes, as its kernel sees them. None is a length that
    # does not follow from the feeds' shapes.
    shapes: tuple[tuple[int | None, ...], ...] = ()


def time_steps(
    session: InferenceSession,
    feeds: Mapping[str, Any],
    fetches: Sequence[str] | None = None,
    *,
    runs: int = 10,
) -> list[StepTime]:
    """Measure the median time of each step, in order, and compare it with the machine's peak."""
    if runs < 1:
        raise InvalidArgument("timing the steps takes one run or more")
    session.run(fetches, feeds)  # a warm-up, which may build a plan
    steps: dict[int, Step] = {}
    times: defaultdict[int, list[int]] = defaultdict(lambda: [0] * runs)
    products: defaultdict[int, int] = defaultdict(int)
    for number in range(runs):
        with recording() as events:
            session.run(fetches, feeds)
        for event in sorted(events, key=lambda event: event.start_ns):
            steps[key := id(event.step)] = event.step
            times[key][number] += event.stop_ns - event.start_ns
            products[key] += event.products
    peak = peak_flops(POOL.grant(session.get_session_options().intra_op_num_threads))
    shapes = {
        name: feed.shape() if isinstance(feed, OrtValue) else getattr(feed, "shape", ())
        for name, feed in feeds.items()
    }
    known = {Symbol(name, k): n for name, shape in shapes.items() for k, n in enumerate(shape)}

    def timed(key: int) -> StepTime:
        seconds, flops = median(times[key]) / 1e9, 2 * products[key] // runs
        share_of_peak = flops / seconds / peak if seconds else 0.0
        return StepTime(steps[key], seconds, flops, share_of_peak, _shapes(steps[key], known))

    return [*map(timed, steps)]


def _shapes(step: Step, known: Mapping[Symbol, int]) -> tuple[tuple[int | None, ...], ...]:
    tensors = (operand for operand in step.operands if isinstance(operand, View | Resident))
    shared = (t for t in tensors if THREADS.symbols.isdisjoint(symbols(*t.shape)))  # not scratch
    shapes = ([substitute(size, known) for size in tensor.shape] for tensor in shared)
    return tuple(tuple(n if isinstance(n, int) else None for n in shape) for shape in shapes)
