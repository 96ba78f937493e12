"""A member's part in a collective: join the others, move the data, or report a failure."""

import numpy as np

from tenure.core.cancellation import Cancellation
from tenure.core.dtypes import Array
from tenure.core.errors import Aborted, Cancelled, Error, InvalidArgument
from tenure.distributed.collectives import algorithms
from tenure.distributed.collectives.groups import Members
from tenure.distributed.collectives.instances import Instance
from tenure.distributed.collectives.peers import Peers
from tenure.distributed.collectives.requests import CollectiveRequest
from tenure.distributed.collectives.resolver import Resolver
from tenure.distributed.collectives.transport import Transport
from tenure.plan.collectives import Kind


def perform(
    resolver: Resolver,
    transport: Transport,
    request: CollectiveRequest,
    tensor: Array,
    cancellation: Cancellation,
) -> Array:
    """Block until this member has its result. Each member calls this on a thread of its own.

    A member that fails or is stopped fails the others with the same error, or with `Aborted` if
    the error is not one of Tenure's. That ends the step's transport, but not a complete group.
    """
    try:
        cancellation.check()
        tensor = np.asarray(tensor)  # a NumPy scalar has no views
        members = _join(resolver, request, cancellation)
        instance = cancellation.wait(resolver.join_instance(request, tensor.dtype, tensor.shape))
        peers = Peers(members, request.rank, transport, str(request.instance_id), cancellation)
        return exchange(peers, tensor, request.kind, request.op, request.axis, instance)
    except BaseException as error:
        _tell_others(resolver, transport, request, error)
        raise


def _join(resolver: Resolver, request: CollectiveRequest, cancellation: Cancellation) -> Members:
    joined = resolver.join_group(request)
    try:
        return cancellation.wait(joined)
    except Cancelled:
        joined.cancel()
        raise
    finally:
        del joined  # or its error and this frame would keep each other alive


@np.errstate(all="ignore")  # overflow and NaN are results like any other
def exchange(
    peers: Peers, tensor: Array, kind: Kind, op: str, axis: int, instance: Instance
) -> Array:
    """Move the data of an operation that the members have agreed on."""
    match kind:
        case Kind.ALL_REDUCE:
            return algorithms.all_reduce(peers, tensor, op, instance.offsets)
        case Kind.REDUCE_SCATTER:
            return algorithms.reduce_scatter(peers, tensor, op, axis)
        case Kind.ALL_GATHER:
            return algorithms.all_gather(peers, tensor, axis)
        case Kind.BROADCAST:
            assert instance.source_rank is not None
            return algorithms.broadcast(peers, tensor, instance.source_rank)
        case Kind.ALL_TO_ALL:
            return algorithms.all_to_all(peers, tensor)
    raise InvalidArgument(f"{kind!r} is not a collective. Use one of {', '.join(Kind)}.")


def _tell_others(
    resolver: Resolver, transport: Transport, request: CollectiveRequest, error: BaseException
) -> None:
    """Fail the other members, which wait either in the resolver or in the transport."""
    if not isinstance(error, Error):
        error = Aborted(f"{request.device.name} left {request.instance_id}: {error!r}")
    resolver.fail_instance(request.instance_id, error)
    transport.abort(error)
