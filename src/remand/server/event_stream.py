"""A guarded stream as an HTTP response. It is never silent for long, even while all of it is held."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Mapping

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from remand.apis.base import Json
from remand.apis.http import CREATE_RESPONSE, Operation
from remand.server.replies import Refusal
from remand.server.upstream import StreamedError

HEADERS_SECONDS = 9.0  # how long the status and the headers wait for the first event
KEEP_ALIVE_SECONDS = 4.0


class EventStream(StreamingResponse):
    """Make it with `begun`. The next event is awaited in a task, so that waiting for it can be timed."""

    def __init__(self, operation: Operation, events: AsyncGenerator[Json, None], keep_alive: bytes) -> None:
        headers = {"x-accel-buffering": "no"}  # or nginx holds the events back
        super().__init__(self._framed(), headers=headers, media_type=operation.framing.media_type)
        self._operation = operation
        self._events = events
        self._keep_alive = keep_alive
        self._next = self._ask_for_next()

    async def begun(self, headers: Callable[[], Mapping[str, str]]) -> EventStream:
        """Wait a while for the first event, so that an error until then has a status of its own."""
        try:
            if await self._has_next_within(HEADERS_SECONDS) and not self._fails_within_the_stream():
                if self._next.result() is None:
                    raise Refusal(502, "the upstream's stream is empty")
                self.headers.update(headers())
        except BaseException:
            await self._close()
            raise
        return self

    def _fails_within_the_stream(self) -> bool:
        """Codex compacts or stops on an error's code only where the code comes inside the stream."""
        error = self._next.exception()
        is_coded = isinstance(error, StreamedError) and bool(error.error.code)
        return is_coded and self._operation is CREATE_RESPONSE

    def _ask_for_next(self) -> asyncio.Task[Json | None]:
        async def next_event() -> Json | None:
            return await anext(self._events, None)

        return asyncio.create_task(next_event())

    async def _has_next_within(self, seconds: float) -> bool:
        await asyncio.wait([self._next], timeout=seconds)
        return self._next.done()

    async def _framed(self) -> AsyncGenerator[bytes, None]:
        framing = self._operation.framing
        if not self._next.done():  # some proxies hold the headers until the body begins
            yield self._keep_alive
        try:
            while True:
                if not await self._has_next_within(KEEP_ALIVE_SECONDS):
                    yield self._keep_alive
                elif (event := self._next.result()) is None:
                    break
                else:
                    yield framing.encode(event)
                    self._next = self._ask_for_next()
        except Refusal as refusal:
            yield b"".join(map(framing.encode, self._operation.error_events(refusal.status, refusal.error)))
        else:
            yield framing.end

    async def _close(self) -> None:
        self._next.cancel()
        await asyncio.gather(self._next, return_exceptions=True)
        await self._events.aclose()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.AsyncExitStack() as cleanup:
            cleanup.push_async_callback(self._close)  # a client that leaves stops the upstream too
            await super().__call__(scope, receive, send)
