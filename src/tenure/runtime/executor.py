"""Runs a plan: a program for each device, side by side, joined by a rendezvous."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from tenure.core.budget import limited_to
from tenure.core.cancellation import Cancellation
from tenure.core.devices import Device
from tenure.core.ownership import Owner
from tenure.distributed.device_group import Participant
from tenure.distributed.parallel import run_parallel
from tenure.distributed.rendezvous import Rendezvous
from tenure.plan.device_memory import DeviceMemory
from tenure.plan.steps import CollectiveStep, Plan
from tenure.runtime.batch_splitter import BatchSplitter, DeviceJob
from tenure.runtime.constant_store import ConstantStore
from tenure.runtime.exchange import Exchange
from tenure.runtime.frame import Limits, PlacedConstants
from tenure.runtime.idle_frames import IdleFrames
from tenure.runtime.program import Loader, Program
from tenure.runtime.random_streams import is_seeded


class Executor:
    """Runs one plan. It holds no weights, so it and its arenas survive updates of them."""

    def __init__(
        self,
        plan: Plan,
        devices: Sequence[Device],
        limits: Limits,
        load: Loader,
        owner: Owner,
        memories: Mapping[str, DeviceMemory],
        idle_frames: IdleFrames,
    ) -> None:
        self.plan = plan
        self.owner = owner
        self.has_peers = any(isinstance(step, CollectiveStep) for step in plan)
        self.has_served = False  # whether a run has got to its end
        self.is_seeded = any(map(is_seeded, plan))
        self._memory_limit = limits.memory
        self._devices = {device.name: device for device in devices}
        self._programs = [
            Program(part, limits, load, owner, memories, idle_frames) for part in plan.partitions
        ]
        self._numbers = {part.device: number for number, part in enumerate(plan.partitions)}
        self._splitter = BatchSplitter(plan)
        self._alone = len(plan.partitions) == 1 and not self.has_peers

    def constants(self, store: ConstantStore) -> list[PlacedConstants]:
        return [program.constants(store) for program in self._programs]

    def run(
        self,
        constants: Sequence[PlacedConstants],
        feeds: Mapping[str, Any],
        fetches: Sequence[str],
        cancellation: Cancellation,
        participant: Participant | None,
    ) -> list[Any]:
        """Compute the fetches. Raises `GuardFailure` if the feeds' sizes need another plan."""
        if not self._alone:
            with limited_to(self._memory_limit):
                perform = partial(self._perform, constants, cancellation, participant)
                results = self._splitter.run(feeds, fetches, perform)
        elif self._memory_limit is None:  # small runs are spared the cost of the `with`
            results = self._programs[0].run(constants[0], feeds, fetches, cancellation, None)
        else:
            with limited_to(self._memory_limit):
                results = self._programs[0].run(constants[0], feeds, fetches, cancellation, None)
        self.has_served = True
        return results

    def _perform(
        self,
        constants: Sequence[PlacedConstants],
        cancellation: Cancellation,
        participant: Participant | None,
        jobs: Sequence[DeviceJob],
    ) -> list[list[list[Any]]]:
        def do(job: DeviceJob, exchange: Exchange, stop: Cancellation) -> list[list[Any]]:
            number = self._numbers[job.device]
            run = partial(self._programs[number].run, constants[number])
            return [run(piece, job.fetches, stop, exchange) for piece in job.pieces]

        with closing(Rendezvous()) as rendezvous:
            exchange = Exchange(self._devices, rendezvous, participant)
            if len(jobs) == 1 and not self.has_peers:
                return [do(jobs[0], exchange, cancellation)]
            return run_parallel([partial(do, job, exchange) for job in jobs], cancellation)
