"""A stream is never forwarded. Its events are added up, and new ones are made from what has passed."""

from __future__ import annotations

import itertools
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Hashable, Iterable, Iterator
from typing import Any, TypeVar, overload

from remand.apis.base import ApiFormat, Block, Json
from remand.apis.errors import UnreadableReply, parsing
from remand.apis.json_tools import pick
from remand.apis.streaming import StreamedText
from remand.clients.reply import blocks_up_to_text
from remand.runtime.loop import in_thread

T = TypeVar("T")
Events = Iterable[Json] | AsyncIterable[Json]

MAX_EVENTS = 5_000_000


class Relay:
    """Only the first text block can go out early, and only if nothing readable comes before it."""

    def __init__(self, api: ApiFormat) -> None:
        self.api = api
        self._accumulator = api.accumulator()
        self._events_read = 0
        self._first_block: Hashable = None
        self._opening_blocks: list[Block] = []  # those before the text
        self._stream_id: Json = {}
        self._opening_events: list[Json] = []
        self._early_text: StreamedText | None = None
        self._released: list[str] = []
        self._characters_sent = 0
        self._sequence_numbers = itertools.count()

    @property
    def released(self) -> str:
        """The text that has gone out early, as it was judged."""
        return "".join(self._released)

    def add(self, event: Json) -> str | None:
        """Add an event, and give its text if that may go out before the end."""
        self._events_read += 1
        if self._events_read > MAX_EVENTS:
            raise UnreadableReply(f"the stream is past the limit of {MAX_EVENTS:,} events")
        with parsing("stream"):
            delta = self._accumulator.add(event)
            if delta is None or not delta.text:
                return None
            if self._first_block is None:
                self._first_block = delta.block
                self._prepare_opening()
        return delta.text if self._early_text and delta.block == self._first_block else None

    def _prepare_opening(self) -> None:
        """Make the events that come before the first text, if it can go out early."""
        reply = self._accumulator.reply()
        blocks = self.api.blocks(reply)
        opening = blocks_up_to_text(self.api, blocks, "")
        text_blocks = [block for block in blocks if block.text is not None]
        if len(text_blocks) > 1 or any(block.is_readable for block in opening[:-1]):
            return
        self._opening_blocks, self._stream_id = opening[:-1], pick(reply, self.api.stream_id_keys)
        for event in self.api.events(self.api.rebuild(reply, opening)):
            if isinstance(event, StreamedText):
                self._early_text = event
                return
            self._opening_events.append(event)

    def reply(self) -> Json:
        """The whole reply, once the stream has ended."""
        with parsing("stream"):
            reply = self._accumulator.reply()
            if self._released:
                texts = (block.text for block in self.api.blocks(reply) if block.text is not None)
                if not next(texts, "").startswith(self.released):
                    raise UnreadableReply("the stream's end contradicts its beginning")
        return reply

    async def drain(self, events: Events) -> Json:
        """Read to the end, releasing nothing."""
        if isinstance(events, AsyncIterable):
            async for _ in map_stream(events, self.add):
                pass
        else:
            await in_thread(list, map_stream(events, self.add))
        return self.reply()

    def early_events(self, text: str, restored: str) -> list[Json]:
        """The events that release a piece of text which has passed. The caller gets it `restored`."""
        assert self._early_text
        opening = [] if self._released else self._opening_events
        self._released.append(text)
        self._characters_sent += len(restored)
        return [self._numbered(event) for event in (*opening, self._early_text.event(restored))]

    def remaining_events(self, reply: Json) -> Iterator[Json]:
        """The events of the final reply that have not been sent."""
        already_sent = self._characters_sent
        with parsing("stream"):
            events = list(self.api.events(self._as_begun(reply) if already_sent else reply))
        for event in events:
            if isinstance(event, StreamedText):
                if text := event.whole[already_sent:]:
                    yield self._numbered(event.event(text))
                already_sent = 0
            elif not already_sent:
                yield self._numbered(event)

    def _as_begun(self, reply: Json) -> Json:
        """The reply with the id and the opening that the caller already has, which a retry's would lack."""
        blocks = self.api.blocks(reply)
        first_text = next(index for index, block in enumerate(blocks) if block.text is not None)
        if first_text < len(self._opening_blocks):
            reply = self.api.rebuild(reply, [*self._opening_blocks, *blocks[first_text:]])
        return reply | self._stream_id

    def _numbered(self, event: Json) -> Json:
        key = self.api.sequence_key
        return event | {key: next(self._sequence_numbers)} if key else event


@overload
def map_stream(events: AsyncIterable[Json], function: Callable[[Json], T]) -> AsyncGenerator[T, None]: ...
@overload
def map_stream(events: Iterable[Json], function: Callable[[Json], T]) -> Generator[T, None, None]: ...
def map_stream(events: Any, function: Callable[[Json], Any]) -> Any:
    """`map` for a sync or async stream. Closing it closes the stream."""

    def map_sync() -> Generator[Any, None, None]:
        try:
            yield from map(function, events)
        finally:
            if close := getattr(events, "close", None):
                close()

    async def map_async() -> AsyncGenerator[Any, None]:
        try:
            async for event in events:
                yield function(event)
        finally:
            if close := getattr(events, "aclose", None):
                await close()

    return map_async() if isinstance(events, AsyncIterable) else map_sync()
