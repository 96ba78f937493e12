"""Operations that a group of devices performs together. Each member calls `perform`."""

from tenure.runtime.collectives.member import perform
from tenure.runtime.collectives.requests import Join, Kind, Request
from tenure.runtime.collectives.resolver import LocalResolver, Resolver
from tenure.runtime.collectives.transport import LocalTransport, Transport

__all__ = [
    "Join",
    "Kind",
    "LocalResolver",
    "LocalTransport",
    "Request",
    "Resolver",
    "Transport",
    "perform",
]
