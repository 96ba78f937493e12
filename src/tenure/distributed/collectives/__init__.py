"""Operations that a group of devices performs together. Each member calls `perform`."""

from tenure.distributed.collectives.member import perform
from tenure.distributed.collectives.requests import Join, Request
from tenure.distributed.collectives.resolver import LocalResolver, Resolver
from tenure.distributed.collectives.transport import LocalTransport, Transport

__all__ = [
    "Join",
    "LocalResolver",
    "LocalTransport",
    "Request",
    "Resolver",
    "Transport",
    "perform",
]
