"""Operations that a group of devices performs together. Each member calls `perform`."""

from tenure.distributed.collectives.member import perform
from tenure.distributed.collectives.requests import CollectiveRequest, Join
from tenure.distributed.collectives.resolver import LocalResolver, Resolver
from tenure.distributed.collectives.transport import LocalTransport, Transport

__all__ = [
    "CollectiveRequest",
    "Join",
    "LocalResolver",
    "LocalTransport",
    "Resolver",
    "Transport",
    "perform",
]
