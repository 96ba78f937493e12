"""Starts the keeper, with the settings that keep Ray off the network."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from tenure.core.errors import ResourceExhausted

_MAX_FOLDER = 20  # characters. Ray puts sockets deep inside, and their paths have a limit.
_PATIENCE_S = 10.0


class SupervisorProcess:
    """The driver's hold on the process of `supervisor.py`."""

    def __init__(self, *, is_private: bool) -> None:
        usual = tempfile.gettempdir()
        parent = usual if len(usual) <= _MAX_FOLDER else "/tmp"
        try:
            with ExitStack() as undo:
                self.folder = Path(tempfile.mkdtemp(prefix="tenure-", dir=parent))
                undo.callback(shutil.rmtree, self.folder, ignore_errors=True)
                self._process = _start(self.folder, is_private=is_private)
                undo.pop_all()
        except OSError as error:
            raise ResourceExhausted(f"the cluster's process could not start: {error}") from None

    def order(self, order: str, **details: Any) -> None:
        assert self._process.stdin is not None
        with suppress(OSError, ValueError):  # it has ended, and `reports` will say so
            self._process.stdin.write(json.dumps({"order": order, **details}).encode() + b"\n")

    def reports(self) -> Iterator[dict[str, Any]]:
        assert self._process.stdout is not None
        return map(json.loads, self._process.stdout)

    def last_log_line(self) -> str:
        with suppress(OSError, IndexError):
            return (self.folder / "keeper.log").read_text(errors="replace").splitlines()[-1]
        return "it gave no reason"

    def stop(self) -> None:
        """Its reports end with it."""
        self._process.terminate()
        try:
            self._process.wait(_PATIENCE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        """Once it has stopped, and nobody reads its reports."""
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._process.stdin.close()
        self._process.stdout.close()
        shutil.rmtree(self.folder, ignore_errors=True)


def _start(folder: Path, *, is_private: bool) -> subprocess.Popen[bytes]:
    environment = (_private(folder) if is_private else dict(os.environ)) | {
        "RAY_USAGE_STATS_ENABLED": "0",
        # Under `uv run`, Ray would copy the current folder and install the project anew in it.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    arguments = str(os.getpid()), str(folder), "private" if is_private else "joined"
    with (folder / "keeper.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "tenure.cluster.ray_supervisor", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            env=environment,
            start_new_session=True,  # Ctrl-C is for the driver
        )


def _private(home: Path) -> dict[str, str]:
    """For a Ray that listens only on loopback, admits only us, and contacts nobody."""
    # Without this file, Ray asks cloud metadata addresses where it is, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {name: text for name, text in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(home),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_memory_monitor_refresh_ms": "0",  # it would end workers for what others allocate
        # Ray adds these to what a worker inherits.
        "RAY_worker_niceness": "0",
        "RAY_worker_oom_score_adjustment": "0",
    }
