"""Starts the Ray supervisor, with the settings that keep Ray off the network."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from tenure.cluster.supervisor_messages import Command, Event
from tenure.core.errors import ResourceExhausted
from tenure.core.system import supervision
from tenure.core.system.children import ChildProcess
from tenure.core.system.files import PATH_SEPARATOR
from tenure.core.system.process import environment, process_id

_MAX_FOLDER_LENGTH = 20  # Ray puts sockets deep inside, and their paths have a limit
_GRACE_S = 10.0
_RAY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Under `uv run`, Ray would copy the current folder and install the project anew in it.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


class SupervisorProcess:
    """The driver's handle on the process that runs `ray_supervisor`, and on its folder."""

    def __init__(self, *, is_private: bool) -> None:
        try:
            with ExitStack() as parts:
                self.folder = folder = supervision.make_folder(_MAX_FOLDER_LENGTH)
                parts.callback(supervision.remove_folder, folder)
                self._child = ChildProcess(
                    "tenure.cluster.ray_supervisor",
                    *(process_id(), folder, "private" if is_private else "joined"),
                    environment=(_private(folder) if is_private else {**environment})
                    | _RAY_SETTINGS,
                    keeps_log=True,
                    new_session=True,
                )
                parts.callback(self._child.close)
                self.close = parts.pop_all().close  # only after `stop`, once `events` has ended
        except OSError as error:
            raise ResourceExhausted(f"the cluster's process could not start: {error}") from None

    def send(self, command: Command) -> None:
        with suppress(OSError):  # the supervisor has ended, which `events` will show
            self._child.send(command)

    def events(self) -> Iterator[Event]:
        """Yield the supervisor's events until it ends."""
        with suppress(OSError):
            while True:
                yield self._child.receive()

    def last_log_line(self) -> str:
        self._child.stop(_GRACE_S, asks=False)  # it may still be writing a traceback
        return self._child.last_log_line() or "it gave no reason"

    def stop(self) -> None:
        self._child.stop(_GRACE_S)


def _private(home: Path) -> dict[str, str]:
    """Build the environment of a Ray that listens on loopback, admits only us, and calls nobody."""
    # Without this file, Ray asks cloud metadata addresses where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {name: text for name, text in environment.items() if not name.startswith("RAY_")} | {
        "HOME": str(home),
        "PYTHONPATH": PATH_SEPARATOR.join(str(Path(entry).absolute()) for entry in sys.path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_memory_monitor_refresh_ms": "0",  # it would end workers for what others allocate
        # Ray adds these to what a worker inherits.
        "RAY_worker_niceness": "0",
        "RAY_worker_oom_score_adjustment": "0",
    }
