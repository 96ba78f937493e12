"""This process: its id, its environment, and what must happen when it forks."""

import os
from collections.abc import Callable

process_id = os.getpid
environment = os.environ


def after_fork(callback: Callable[[], object]) -> None:
    """Have every child that this process forks call `callback` first."""
    os.register_at_fork(after_in_child=callback)
