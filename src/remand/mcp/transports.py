"""The SDK's transports, set up for a proxy: the client on our stdin and stdout, and the server."""

from __future__ import annotations

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, cast

import httpx2
from mcp import StdioServerParameters, stdio_client, stdio_server
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.message import ClientMessageMetadata
from mcp.types import CONNECTION_CLOSED, PROTOCOL_VERSION_META_KEY, JSONRPCMessage, JSONRPCRequest

from remand.case import MAX_CHARACTERS
from remand.mcp import protocol
from remand.mcp.catalog import Catalog

Streams = tuple[Any, Any]  # the SDK's pair: messages in, and messages out
Transport = AbstractAsyncContextManager[Streams]

MAX_MESSAGE_BYTES = 4 * MAX_CHARACTERS
CONNECT_SECONDS = 30
READ_AHEAD = 4  # lines


@contextlib.asynccontextmanager
async def own_stdio() -> AsyncIterator[Streams]:
    """On the way out it writes what is left for the client, without waiting for the client's next line."""
    lines = asyncio.Queue[bytes]()
    async with (
        stdio_server(stdin=cast(Any, _lines_of_stdin(lines))) as (incoming, outgoing),
        incoming,
        outgoing,
    ):
        yield incoming, outgoing
        lines.put_nowait(b"")


async def _lines_of_stdin(lines: asyncio.Queue[bytes]) -> AsyncIterator[bytes]:
    """Lines until an empty one is queued. The SDK's reader can't be stopped, and would outlive a server."""
    loop, room = asyncio.get_running_loop(), threading.Semaphore(READ_AHEAD)

    def read() -> None:
        # A file of its own, since Python can't exit while a thread is reading `sys.stdin`.
        with open(0, "rb", closefd=False) as stdin, contextlib.suppress(RuntimeError):  # the loop has ended
            try:
                while room.acquire() and (line := stdin.readline(MAX_MESSAGE_BYTES)):
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    while line := await lines.get():
        room.release()
        if line.strip():
            yield line


def server_process(command: Sequence[str]) -> Transport:
    """The server gets the environment that it would have had without us, less our own settings."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("REMAND_")}
    return stdio_client(
        StdioServerParameters(
            command=command[0], args=list(command[1:]), env=environment, encoding_error_handler="replace"
        )
    )


@contextlib.asynccontextmanager
async def server_at(url: str, headers: Mapping[str, str]) -> AsyncIterator[Streams]:
    timeout = httpx2.Timeout(CONNECT_SECONDS, read=None)  # how long a call may take is for the client to say
    async with (
        _HttpClient(headers=headers, timeout=timeout) as client,
        streamable_http_client(url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES) as streams,
    ):
        yield streams


class _HttpClient(httpx2.AsyncClient):
    """The SDK gives up the whole connection when one request can't be sent. Here only that one fails."""

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            return await super().send(request, **options)
        except httpx2.TransportError as error:
            message = f"The MCP server can't be reached ({type(error).__name__})."
            body = {"jsonrpc": "2.0", "id": None, "error": {"code": CONNECTION_CLOSED, "message": message}}
            return httpx2.Response(502, json=body, request=request)


def http_metadata(message: JSONRPCMessage, agreed_version: Any, catalog: Catalog) -> ClientMessageMetadata:
    """The headers that a server over HTTP expects with a message. A client on stdio has sent none."""
    params = getattr(message, "params", None) or {}
    version = protocol.meta_of(params).get(PROTOCOL_VERSION_META_KEY, agreed_version)
    headers = (
        {inbound.MCP_PROTOCOL_VERSION_HEADER: inbound.encode_header_value(str(version))} if version else {}
    )
    if isinstance(message, JSONRPCRequest) and protocol.is_stateless(params):
        headers[inbound.MCP_METHOD_HEADER] = message.method
        name = params.get(inbound.NAME_BEARING_METHODS.get(message.method, ""))
        if isinstance(name, str):
            headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        schema = catalog.schema_of(name, "inputSchema") if message.method == protocol.CALL else None
        if schema and not inbound.find_invalid_x_mcp_header(schema):
            headers |= inbound.mcp_param_headers(
                inbound.x_mcp_header_map(schema), params.get("arguments") or {}
            )
    return ClientMessageMetadata(headers=headers)
