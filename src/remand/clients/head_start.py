"""Sending a request while the judge still reads its input, for `parallel_screening`."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from concurrent.futures import Future
from typing import Any, Self

from remand.apis.base import Json
from remand.clients.base_exchange import Send
from remand.clients.request import Request
from remand.runtime import loop

Sending = Future[Any] | asyncio.Future[Any]

_closing: set[asyncio.Task[None]] = set()  # an event loop does not keep its tasks alive


class HeadStart:
    """Stands in for `send`. An answer that nobody has asked for by the end of the block is thrown away."""

    def __init__(self, send: Send, request: Request, wait: loop.Wait) -> None:
        self._send = send
        self._request = request
        self._wait = wait
        self._body: Json | None = None
        self._sending: Sending | None = None

    def start(self) -> None:
        """Send the request as it is now, unless the vendor would act on it or keep it."""
        api, body = self._request.api, self._request.body
        if self._body is not None or api.runs_tools(body) or api.keeps_conversation(body):
            return

        async def send() -> Any:
            return await self._send(body)

        self._body = body
        if self._wait is loop.blocking:
            self._sending = loop.start_thread(lambda: loop.drive(send()))
        else:
            self._sending = asyncio.create_task(send())

    async def send(self, body: Json) -> Any:
        if self._sending is None or body != self._body:
            return await self._send(body)
        sending, self._sending = self._sending, None
        return sending.result() if isinstance(sending, Future) else await sending

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._sending is not None:
            self._sending.cancel()
            self._sending.add_done_callback(_throw_away)


def _throw_away(sending: Sending) -> None:
    """Hang up on a stream, so that the model stops writing. An error is dropped, as a reply is."""
    if sending.cancelled() or sending.exception():
        return
    if isinstance(events := sending.result(), AsyncGenerator):
        closing = asyncio.create_task(_hang_up(events))
        _closing.add(closing)
        closing.add_done_callback(_closing.discard)
    elif hasattr(events, "close"):
        events.close()


async def _hang_up(events: AsyncGenerator[Json, None]) -> None:
    with contextlib.suppress(Exception):
        async with contextlib.aclosing(events):
            await anext(events)  # a generator that has not begun lets go of nothing when it is closed
