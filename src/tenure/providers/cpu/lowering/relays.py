"""The planner's side of `jit.relays`."""

from tenure.core.dtypes import INT64
from tenure.core.sizes import Size, bounds, ceil_div, maximum
from tenure.jit.relays import WORDS_PER_RELAY
from tenure.providers.cpu.lowering.launcher import Launcher
from tenure.runtime.views import View


def start_relays(
    launcher: Launcher, count: Size, steps: Size, leg_steps: Size
) -> tuple[View | None, Size]:
    """The state of `count` relays of `steps` steps each, and how many legs each has."""
    legs = maximum(1, ceil_div(steps, leg_steps))
    if bounds(legs)[1] == 1:
        return None, 1
    relays = launcher.draft.temporary(INT64, (count, WORDS_PER_RELAY))
    launcher.copy(launcher.filled(0, INT64).broadcast(relays.shape), relays)
    return relays, legs
