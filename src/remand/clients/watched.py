"""A request under a monitor, which judges the reply in the background and changes nothing."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Sequence
from typing import Any

from remand.apis.base import Json
from remand.clients.base_exchange import BaseExchange, Send
from remand.clients.relay import map_stream
from remand.clients.reply import Reply
from remand.runtime import loop


class WatchedExchange(BaseExchange):
    """The caller gets everything as it comes, and the monitor judges it in the background."""

    enforces = False

    def _read_request(self, context: Any, metadata_tags: Sequence[str]) -> None:
        assert self.guard.watcher
        self._watcher = self.guard.watcher
        self._is_readable = False
        with self._watcher.never_raising():
            super()._read_request(context, metadata_tags)
            self._is_readable = True

    async def reply(self, send: Send, wait: loop.Wait = loop.awaiting) -> Json:
        reply: Json = await send(self.request)
        self.observe(lambda: reply)
        return reply

    async def stream(self, send: Send) -> AsyncGenerator[Json, None]:
        return self._watch_async(await send(self.request))

    def stream_sync(self, send: Callable[[Json], Iterable[Json]]) -> Generator[Json, None, None]:
        return self._watch(send(self.request))

    def observe(self, reply: Callable[[], Json]) -> None:
        """Hand a reply to the monitor. Never raises."""
        if self._is_readable:
            with self._watcher.never_raising():
                for body in self.api.choices(reply()):
                    read = Reply(self._outgoing, body)
                    asides = read.asides_for_the_judge(self.guard.checker.checks)
                    self._opened_in.run(
                        self._watcher.observe, read.case.with_asides([*read.case.asides, *asides])
                    )

    def _watch(self, events: Iterable[Json]) -> Generator[Json, None, None]:
        with self._collecting() as collect:
            yield from map_stream(events, collect)

    async def _watch_async(self, events: AsyncIterable[Json]) -> AsyncGenerator[Json, None]:
        with self._collecting() as collect:
            async with contextlib.aclosing(map_stream(events, collect)) as collected:
                async for event in collected:
                    yield event

    @contextlib.contextmanager
    def _collecting(self) -> Generator[Callable[[Json], Json], None, None]:
        """Whatever the caller got is judged, also if it stops early."""
        accumulator = self.api.accumulator()
        faults: list[Exception] = []

        def collect(event: Json) -> Json:
            try:
                accumulator.add(event)
            except Exception as fault:
                faults.append(fault)
            return event

        def reply() -> Json:
            if faults:
                raise faults[0]
            return accumulator.reply()

        try:
            yield collect
        finally:
            self.observe(reply)
