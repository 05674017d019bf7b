"""Carrying JSON-RPC messages between a client and a server.

Requests keep the client's ids, so progress, cancellation and subscriptions need no translation.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
from collections.abc import Coroutine
from functools import partial
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import (
    CONNECTION_CLOSED,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    PARSE_ERROR,
    JSONRPCError,
    JSONRPCMessage,
    JSONRPCNotification,
    JSONRPCRequest,
    JSONRPCResponse,
    RequestId,
)

from remand.apis.fields import is_label
from remand.apis.json_tools import Json
from remand.guard import Guard
from remand.mcp import protocol
from remand.mcp.connection import Connection
from remand.mcp.protocol import ErrorReply, ServerError
from remand.mcp.transports import Streams, http_metadata

MAX_REQUESTS = 1_000  # under way at once
MAX_NOTIFICATIONS = 1_000  # waiting for a verdict; past that, progress and log messages are dropped
LAST_ANSWERS_SECONDS = 1  # once the client has closed its side; clients kill a server after two

logger = logging.getLogger("remand.mcp")

Task = asyncio.Task[None]


class Relay:
    def __init__(self, guard: Guard, client: Streams, server: Streams) -> None:
        self._from_client, self._to_client = client
        self._from_server, self._to_server = server
        self._connection = Connection(guard, self._ask_server)
        self._tasks: set[Task] = set()
        # By id as text, since some servers answer request 1 as "1".
        self._requests: dict[str, Task] = {}
        self._awaited: dict[str, asyncio.Future[JSONRPCResponse | JSONRPCError | None]] = {}
        self._asked_of_client: set[RequestId] = set()
        self._notifications: list[Task] = []  # not yet delivered, in the server's order
        self._agreed_version: Any = None
        self._is_server_gone = False

    async def run(self) -> bool:
        """Relay until one side leaves. False if that was the server."""
        sides = [self._start(self._read_client()), self._start(self._read_server())]
        try:
            await asyncio.wait(sides, return_when=asyncio.FIRST_COMPLETED)
            has_client_left = sides[0].done()
            if unfinished := [*self._requests.values(), *self._notifications]:
                await asyncio.wait(unfinished, timeout=LAST_ANSWERS_SECONDS if has_client_left else None)
            return has_client_left
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, None]) -> Task:
        """Each message has its own task, so that a slow judge or a stuck server holds up no other."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    # From the client

    async def _read_client(self) -> None:
        async for item in self._from_client:
            match message := item if isinstance(item, Exception) else item.message:
                case Exception():
                    await self._refuse(None, ErrorReply("That is not a JSON-RPC message.", PARSE_ERROR))
                case JSONRPCRequest():
                    await self._take_request(message)
                case JSONRPCNotification(method=protocol.CANCELLED):
                    self._cancel(message)
                case JSONRPCNotification() if message.method.startswith("notifications/"):
                    self._start(self._send_to_server(message))
                case JSONRPCResponse() | JSONRPCError() if message.id in self._asked_of_client:
                    self._asked_of_client.remove(message.id)
                    self._start(self._send_to_server(message))

    async def _take_request(self, request: JSONRPCRequest) -> None:
        key = str(request.id)
        if key in self._requests:
            await self._refuse(
                request.id, ErrorReply("A request with this id is under way.", INVALID_REQUEST)
            )
        elif len(self._requests) >= MAX_REQUESTS:
            await self._refuse(request.id, ErrorReply(f"remand takes {MAX_REQUESTS:,} requests at once."))
        else:
            self._requests[key] = self._start(self._serve(request))
            self._requests[key].add_done_callback(lambda _: self._requests.pop(key))

    def _cancel(self, notification: JSONRPCNotification) -> None:
        """A call that is still being judged never reaches the server, which then has nothing to cancel."""
        key = str((notification.params or {}).get("requestId"))
        if key in self._awaited:
            self._start(self._send_to_server(notification))
        if task := self._requests.get(key):
            task.cancel()

    async def _serve(self, request: JSONRPCRequest) -> None:
        forward = partial(self._exchange, request.id, request.method)
        try:
            result = await self._connection.answer(request.method, request.params or {}, forward)
        except ErrorReply as error:
            await self._refuse(request.id, error)
        except Exception as error:
            logger.exception("%s could not be judged", request.method)
            await self._refuse(
                request.id, ErrorReply(f"remand could not judge this: {type(error).__name__}.")
            )
        else:
            await _send(self._to_client, JSONRPCResponse(jsonrpc="2.0", id=request.id, result=result))

    async def _refuse(self, request_id: RequestId | None, reply: ErrorReply) -> None:
        await _send(self._to_client, JSONRPCError(jsonrpc="2.0", id=request_id, error=reply.error))

    # To the server

    async def _ask_server(self, method: str, params: Json) -> Json:
        return await self._exchange(f"remand-{os.urandom(8).hex()}", method, params)

    async def _exchange(self, request_id: RequestId, method: str, params: Json) -> Json:
        """The server's result for a request. Raises `ServerError` with its error."""
        fields: Json = {"params": params} if params else {}
        answer: JSONRPCResponse | JSONRPCError | None = None
        if not self._is_server_gone:
            awaited = self._awaited[str(request_id)] = asyncio.get_running_loop().create_future()
            try:
                await self._send_to_server(
                    JSONRPCRequest(jsonrpc="2.0", id=request_id, method=method, **fields)
                )
                answer = await awaited
            finally:
                del self._awaited[str(request_id)]
        if self._notifications:  # a client ignores progress that comes after the result
            await asyncio.wait(self._notifications[-1:])
        if answer is None:
            raise ErrorReply("The MCP server stopped before it answered.", CONNECTION_CLOSED)
        if isinstance(answer, JSONRPCError):
            raise ServerError(answer.error.message, answer.error.code, answer.error.data)
        if method == "initialize":
            self._agreed_version = answer.result.get("protocolVersion")
        return dict(answer.result)

    async def _send_to_server(self, message: JSONRPCMessage) -> None:
        metadata = http_metadata(message, self._agreed_version, self._connection.catalog)
        await _send(self._to_server, message, metadata)

    # From the server

    async def _read_server(self) -> None:
        try:
            async for item in self._from_server:
                match message := item if isinstance(item, Exception) else item.message:
                    case JSONRPCResponse() | JSONRPCError():
                        # An answer to a request that we did not pass on would reach the client unscreened.
                        if (awaited := self._awaited.get(str(message.id))) and not awaited.done():
                            awaited.set_result(message)
                    case JSONRPCRequest():
                        await self._take_server_request(message)
                    case JSONRPCNotification():
                        self._take_notification(message)
        finally:
            self._is_server_gone = True
            for awaited in self._awaited.values():
                if not awaited.done():
                    awaited.set_result(None)

    async def _take_server_request(self, request: JSONRPCRequest) -> None:
        if request.method in protocol.SERVER_REQUESTS and len(self._asked_of_client) < MAX_REQUESTS:
            self._asked_of_client.add(request.id)
            await _send(self._to_client, JSONRPCRequest(jsonrpc="2.0", id=request.id, method=request.method))
        else:
            error = ErrorReply(protocol.UNSUPPORTED, METHOD_NOT_FOUND).error
            self._start(self._send_to_server(JSONRPCError(jsonrpc="2.0", id=request.id, error=error)))

    def _take_notification(self, notification: JSONRPCNotification) -> None:
        method = notification.method
        if method == protocol.TOOLS_CHANGED:
            self._connection.catalog.note_change()
        is_dispensable = method in (protocol.PROGRESS, "notifications/message")
        limit = MAX_NOTIFICATIONS if is_dispensable else 2 * MAX_NOTIFICATIONS
        if is_label(method) and len(self._notifications) < limit:
            task = self._start(self._deliver(notification, self._notifications[-1:]))
            self._notifications.append(task)
            task.add_done_callback(self._notifications.remove)

    async def _deliver(self, notification: JSONRPCNotification, earlier: list[Task]) -> None:
        params = await self._connection.notification(notification.method, notification.params or {})
        if earlier:
            await asyncio.wait(earlier)
        if params is not None:
            await _send(self._to_client, notification.model_copy(update={"params": params} if params else {}))


async def _send(stream: Any, message: JSONRPCMessage, metadata: Any = None) -> None:
    """A side that has left is noticed by its reader."""
    with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
        await stream.send(SessionMessage(message, metadata))
