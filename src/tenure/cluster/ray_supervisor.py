"""The one process that talks to Ray: it places the workers, watches them and replaces them.

So the user's process keeps its environment, and may have a Ray of its own. The driver writes lines
of JSON to this one's input and reads them from its output. When the driver ends, so does all this.
"""

import ctypes
import json
import logging
import os
import shutil
import signal
import sys
import threading
import time
from contextlib import suppress
from typing import Any

import psutil
import ray
from ray.exceptions import RayError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

_WATCH_S = 0.1  # between looks at the driver, and at each worker
_RETRY_S = 1.0
_FAREWELL_S = 3.0  # for a Ray that is not ours to end the workers
_MIN_OBJECT_STORE = 80 << 20  # no tensor passes through it
_PR_SET_CHILD_SUBREAPER = 36


class _Actor:
    """Ray sends this class to the worker's process, which has only to have Tenure installed."""

    def start(self, task: int, terms: dict[str, Any]) -> dict[str, Any]:
        os.environ.update(terms["environment"])
        # Ray writes a worker's log to disk, at a level of its choice, and lower ones show graphs.
        logging.getLogger("tenure").setLevel(logging.WARNING)
        from tenure.cluster.worker import Worker

        self._worker = Worker.from_terms(task, ray.util.get_node_ip_address(), terms)
        return self._worker.info()

    def live(self) -> None:
        """Never returns, so Ray reports the worker's death as the failure of this call."""
        threading.Event().wait()


class _Keeper:
    def __init__(self, reports: int) -> None:
        self._reports = reports
        self._dismissed: set[int] = set()
        self._lives: list[Any] = []
        self._group: Any = None
        self._ending = False

    def report(self, event: str, **details: Any) -> None:
        with suppress(BrokenPipeError):
            os.write(self._reports, json.dumps({"event": event, **details}).encode() + b"\n")

    def obey(self, order: dict[str, Any]) -> None:
        match order:
            case {"order": "connect", "address": None, "folder": folder, "cores": cores}:
                ray.init(
                    address="local",
                    num_cpus=cores,
                    num_gpus=0,
                    object_store_memory=_MIN_OBJECT_STORE,
                    include_dashboard=False,
                    log_to_driver=False,
                    _temp_dir=f"{folder}/ray",  # Ray opens the folder that it is given to all users
                )
                self.report("connected", host=ray.util.get_node_ip_address())
            case {"order": "connect", "address": address}:
                ray.init(address=address, log_to_driver=False)
                self.report("connected", host=ray.util.get_node_ip_address())
            case {"order": "start", "workers": count, "bundle": bundle, "terms": terms}:
                self._group = placement_group([bundle] * count, strategy="SPREAD")
                for task in range(count):
                    threading.Thread(target=self._keep, args=(task, terms), daemon=True).start()
            case {"order": "replace", "incarnation": incarnation}:
                self._dismissed.add(incarnation)

    def leave(self) -> None:
        """Take the workers out of a Ray that goes on."""
        self._ending = True
        if self._group is not None:
            remove_placement_group(self._group)
            ray.wait(self._lives, num_returns=len(self._lives), timeout=_FAREWELL_S)
        ray.shutdown()

    def _keep(self, task: int, terms: dict[str, Any]) -> None:
        place = PlacementGroupSchedulingStrategy(self._group, task)
        kind: Any = ray.remote(_Actor)
        while not self._ending:
            actor = kind.options(num_cpus=0, scheduling_strategy=place).remote()
            try:
                info = ray.get(actor.start.remote(task, terms))
            except RayError as error:
                self.report("failed", task=task, cause=str(error).strip().splitlines()[-1][:1000])
                time.sleep(_RETRY_S)
            else:
                self.report("started", task=task, **info)
                self._watch(actor, info["incarnation"])
                self.report("ended", task=task, incarnation=info["incarnation"])
            ray.kill(actor)

    def _watch(self, actor: Any, incarnation: int) -> None:
        self._lives.append(life := actor.live.remote())
        while incarnation not in self._dismissed and not ray.wait([life], timeout=_WATCH_S)[0]:
            pass
        self._lives.remove(life)


def _end_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        with suppress(ChildProcessError):
            os.wait()


def main(driver: int, folder: str, *, is_private: bool) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that no orphan gets away
    supervisor = _Keeper(os.dup(1))
    stops: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
    os.dup2(2, 1)  # whatever Ray prints is no report

    def take_orders() -> None:
        # Ray's processes end with the thread that started them, so this one has to stay.
        try:
            for line in sys.stdin:
                supervisor.obey(json.loads(line))
        except Exception as error:
            supervisor.report("failed", task=None, cause=str(error)[:1000])
        threading.Event().wait()

    threading.Thread(target=take_orders, daemon=True).start()
    try:
        # Forks of the driver hold its end of any pipe, so the end of input would not tell.
        while os.getppid() == driver and not stops:
            time.sleep(_WATCH_S)
        if not is_private:
            farewell = threading.Thread(target=supervisor.leave, daemon=True)
            farewell.start()
            farewell.join(2 * _FAREWELL_S)
    finally:
        _end_descendants()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], is_private=sys.argv[3] == "private")
