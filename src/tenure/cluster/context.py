"""A context whose devices are worker processes. This module imports neither Ray nor ZeroMQ."""

from __future__ import annotations

import math
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tenure.api.context import Context, CopyPolicy
from tenure.api.groups import Group
from tenure.api.resources import MOST_DEVICES, Options, ProviderList
from tenure.api.tensors import Tensor, as_array
from tenure.core.cancellation import Cancellation
from tenure.core.errors import InvalidArgument
from tenure.core.system.imports import atomic_import
from tenure.runtime.devices import Device, DeviceList

if TYPE_CHECKING:
    from tenure.cluster.fleet import Member, Worker

_PACKAGES = {"psutil": "psutil", "pyzmq": "zmq", "ray": "ray"}  # and the module of each


class Cluster(Context):
    """Starts `workers` processes, each with one CPU device, on a private local Ray or on the
    running one at `address`.

    `memory_limit` is each worker's, in bytes. A worker that is silent for `heartbeat_limit`
    seconds counts as lost. A lost worker fails the runs that it had a part in, and is replaced.
    """

    def __init__(
        self,
        workers: int = 2,
        threads_per_worker: int = 1,
        *,
        address: str | None = None,
        memory_limit: int | None = None,
        heartbeat_limit: float = 4.0,
        providers: ProviderList | None = None,
        provider_options: Sequence[Options] | None = None,
        copy_policy: CopyPolicy = "silent",
    ) -> None:
        _check_range("workers", workers, int, 1, MOST_DEVICES)
        _check_range("threads_per_worker", threads_per_worker, int, 1)
        _check_range("memory_limit", 1 if memory_limit is None else memory_limit, int, 1)
        _check_range("heartbeat_limit", heartbeat_limit, int | float, 0.1)
        if address is not None and not (isinstance(address, str) and address not in ("", "local")):
            raise InvalidArgument(f"address is {address!r}, not that of a running Ray: 'HOST:PORT'")
        if missing := [name for name, module in _PACKAGES.items() if find_spec(module) is None]:
            command = f"pip install {' '.join(missing)}"
            raise ImportError(f"a cluster needs packages that are not installed: {command}")
        with atomic_import():
            from tenure.cluster.fleet import Terms
            from tenure.cluster.site import ClusterSite
            from tenure.cluster.tensors import RemoteEager

        super().__init__(1, providers, provider_options, copy_policy=copy_policy)
        terms = Terms(workers, threads_per_worker, memory_limit, heartbeat_limit, address)
        try:
            with self._resources.owner.lease():
                site = self._resources.owner.own(ClusterSite(terms), ClusterSite.close)
                self._resources.move_to(site, site.fleet.devices)
        except BaseException:
            self.close()
            raise
        self._fleet, self._eager = site.fleet, RemoteEager()

    @property
    def workers(self) -> tuple[Worker, ...]:
        """Each has `.name`, `.host`, `.pid` and `.devices`. A lost one stays until replaced."""
        return self._fleet.workers

    @property
    def devices(self) -> DeviceList:
        """A snapshot. The device of a worker's replacement has another incarnation."""
        return self._fleet.devices

    def tensor(
        self, data: Any, device: str | Device | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        with atomic_import():
            from tenure.cluster.tensors import place

        with self._resources.owner.lease(stop := Cancellation()):
            array = as_array(data, None if dtype is None else np.dtype(dtype))
            return place(self, array, self._member(device, stop), stop)

    def group(self, devices: Sequence[str | Device] | None = None) -> Group:
        with atomic_import():
            from tenure.cluster.tensors import RemoteGroup

        return RemoteGroup(self, super().group(devices).devices)

    def _member(self, device: str | Device | None, stop: Cancellation) -> Member:
        devices = self._resources.devices
        return self._fleet.member(
            (devices[0] if device is None else devices.find(device)).name, stop
        )


def _check_range(name: str, given: Any, kind: Any, least: float, most: float = math.inf) -> None:
    if not isinstance(given, kind) or isinstance(given, bool) or not least <= given <= most:
        span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
        what = "a whole number" if kind is int else "a number"
        raise InvalidArgument(f"{name} is {given!r}, but must be {what}, {span}")
