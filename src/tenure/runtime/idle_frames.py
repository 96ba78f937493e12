"""Frames between runs, and the rule by which their memory goes back to the system."""

from contextlib import suppress

from tenure.core.ownership import Owner
from tenure.core.pages import HUGE_PAGE
from tenure.runtime.frame import Frame
from tenure.runtime.memory import MAX_WASTEFUL_RUNS


class IdleFrames:
    """The idle frames of all a session's programs.

    A frame shrinks by itself only while it is used. One that served a burst of callers, another
    plan or a rare branch is released here, once enough runs have gone by without it.
    """

    def __init__(self) -> None:
        self.runs = 0
        self._stacks: dict[int, list[Frame]] = {}

    def new_stack(self, owner: Owner) -> list[Frame]:
        """Where one program keeps its idle frames, until `owner` is released."""
        stack: list[Frame] = []
        self._stacks[id(stack)] = owner.own(stack, self._remove_stack)
        return stack

    def count_run(self) -> None:
        self.runs += 1
        if self.runs % MAX_WASTEFUL_RUNS == 0:
            for stack in list(self._stacks.values()):
                for frame in filter(self._is_wasted, list(stack)):
                    with suppress(ValueError):  # a run has just taken it
                        stack.remove(frame)
                        frame.release()

    def _is_wasted(self, frame: Frame) -> bool:
        return self.runs - frame.last_run > MAX_WASTEFUL_RUNS and frame.nbytes > HUGE_PAGE

    def _remove_stack(self, stack: list[Frame]) -> None:
        self._stacks.pop(id(stack), None)
        while stack:
            stack.pop().release()
