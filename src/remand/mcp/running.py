"""Running the proxy until the client leaves, the server stops, or a signal ends it."""

from __future__ import annotations

import asyncio
import contextlib
import signal

from remand.errors import RemandError
from remand.guard import Guard
from remand.mcp.relay import Relay
from remand.mcp.transports import Transport, own_stdio
from remand.runtime.loop import start_thread

FLUSH_SECONDS = 5


def serve(guard: Guard, server: Transport) -> None:
    """Raises `RemandError` if the server stops first."""
    start_thread(guard.warm)  # a client gives a server only seconds to answer its handshake
    try:
        has_client_left = asyncio.run(_relay(guard, server))
    finally:
        guard.flush(FLUSH_SECONDS)
    if not has_client_left:
        raise RemandError("the MCP server stopped")


async def _relay(guard: Guard, server: Transport) -> bool:
    has_client_left = True
    async with server as server_streams, own_stdio() as client_streams:
        relaying = asyncio.create_task(Relay(guard, client_streams, server_streams).run())
        with contextlib.suppress(NotImplementedError):  # Windows has no such signal
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, relaying.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            has_client_left = await relaying
    return has_client_left
