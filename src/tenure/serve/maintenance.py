"""Periodic work that keeps the server's memory bounded, whatever its clients do."""

import asyncio

import uvicorn

from tenure.core.system.memory import return_heap
from tenure.serve.connection import Connection
from tenure.serve.memory_budget import MemoryBudget

_MAX_STALL_S = 30.0  # how long a client may make no progress with a body or an answer
_MAX_URGENT_STALL_S = 3.0  # the limit while the server is stopping or short of memory
_CHECK_S = 0.25
_TRIM_S = 1.0
_MIN_TRIMMED_BYTES = 16 << 20


async def drop_slow_clients(server: uvicorn.Server, budget: MemoryBudget, timeout: float) -> None:
    """Drop clients that stall. Time is counted in checks, so the server's own stalls are not."""
    while True:
        await asyncio.sleep(_CHECK_S)
        is_urgent = server.should_exit or budget.is_tight
        max_stall_s = _MAX_URGENT_STALL_S if is_urgent else _MAX_STALL_S
        for connection in [*server.server_state.connections]:
            assert isinstance(connection, Connection)
            connection.check_progress(_CHECK_S, min(max_stall_s, timeout + _CHECK_S))


async def trim_heap(budget: MemoryBudget) -> None:
    """Return freed memory to the system when demand has fallen. glibc would keep it for reuse."""
    peak = 0
    while True:
        await asyncio.sleep(_TRIM_S)
        recent = budget.take_peak()
        peak = max(peak, recent)
        if peak > 2 * recent + _MIN_TRIMMED_BYTES:
            peak = recent
            return_heap()
