"""Matches the requests that the members of a group make for each operation."""

from tenure.core.cancellation import Cancellation
from tenure.distributed.collectives.requests import CollectiveRequest, InstanceId


class Resolver:
    """Checks each request for an operation against the first. Workers call the driver's.

    It needs no lock, since `setdefault` settles which request is the first.
    """

    def __init__(self) -> None:
        self._steps: dict[int, dict[InstanceId, CollectiveRequest]] = {}

    def admit(self, cancellation: Cancellation, request: CollectiveRequest) -> None:
        """Raise if cancelled, or if `request` disagrees with this collective's first request."""
        cancellation.check()
        firsts = self._steps.setdefault(request.instance_id.step_id, {})
        request.check_against(firsts.setdefault(request.instance_id, request))

    def end_step(self, step_id: int) -> None:
        """Drop the step's operations. Call it once its members have returned."""
        self._steps.pop(step_id, None)
