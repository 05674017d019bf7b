"""One request to a model, in any API format: send it, judge the reply, and act on the verdict."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from functools import partial
from typing import Any

from remand.apis.base import ApiFormat, Json
from remand.apis.errors import parsing
from remand.apis.json_tools import add_usage, pick, with_counts
from remand.apis.openai_responses import RESPONSES
from remand.case import Case
from remand.clients.base_exchange import BaseExchange, Send
from remand.clients.choice import Ask, Choice
from remand.clients.head_start import HeadStart
from remand.clients.relay import Events, Relay, map_stream
from remand.clients.stored_turns import StoredTurns
from remand.clients.watched import WatchedExchange
from remand.flow.base import BaseGuard
from remand.flow.flow import Flow
from remand.flow.stream import release
from remand.records.entry import TENANT_TAG
from remand.runtime import loop
from remand.tagging import current_tags

__all__ = ["BaseExchange", "Exchange", "WatchedExchange", "exchange_type", "open_exchange"]

_FIRST_ATTEMPT = ""


def exchange_type(guard: BaseGuard) -> type[BaseExchange]:
    return WatchedExchange if guard.watcher else Exchange


def open_exchange(guard: BaseGuard, api: ApiFormat, request: Json, **settings: Any) -> BaseExchange:
    """The exchange for one request, which enforces the guard or, for a monitor, only watches."""
    return exchange_type(guard)(guard, api, request, **settings)


class Exchange(BaseExchange):
    """The caller gets only what passed, or what an action chose."""

    enforces = True
    _open_flows: contextlib.ExitStack

    def __init__(self, guard: BaseGuard, api: ApiFormat, request: Json, **settings: Any) -> None:
        self._stored: StoredTurns | None = None
        super().__init__(guard, api, request, **settings)
        self._choices: list[Choice] = []
        self._usage: Json = {}

    def _reader(self) -> ApiFormat:
        if self.api is not RESPONSES:
            return self.api
        checker = self.guard.checker
        tenant = current_tags().get(TENANT_TAG, "")
        self._stored = StoredTurns(self.request, checker.memory.stored_turns, tenant)
        return self._stored.reader(RESPONSES, self.request, checker.checks)

    async def reply(self, send: Send, wait: loop.Wait = loop.awaiting) -> Json:
        with contextlib.ExitStack() as self._open_flows:
            head_start = self._open_flows.enter_context(HeadStart(send, self._outgoing, wait))
            first = self._start_choice(wait, partial(self._ask, head_start.send))
            if refusal := await self._screen(first, head_start):
                return refusal
            return await self._settle(await first.ask(first.flow, self._outgoing.body, _FIRST_ATTEMPT))

    async def stream(self, send: Send) -> AsyncGenerator[Json, None]:
        events = self._guarded_events(send)
        await anext(events)  # once it has begun, closing it puts the request on record
        return events

    def stream_sync(self, send: Callable[[Json], Iterable[Json]]) -> Generator[Json, None, None]:
        return loop.iterate(loop.run(self.stream(partial(loop.in_thread, send))))

    def _start_choice(self, wait: loop.Wait, ask: Ask) -> Choice:
        """Each choice has a flow of its own. All go on record together, once the whole reply is made."""
        evidence = self._outgoing.evidence
        shared: dict[str, Any] = {}
        if self._flows:
            shared = {"journal": self._flows[0].journal, "masking": self._flows[0].masking}
        elif self._make_journal:
            shared = {"journal": self._make_journal(evidence)}
        open_flow = partial(
            self._opened_in.run, self.guard.flow, evidence, wait, shows_reasons=False, **shared
        )
        choice = Choice(self._outgoing, ask, open_flow, len(self._choices), self.blocked)
        self._choices.append(choice)
        self._flows.append(self._open_flows.enter_context(choice.flow))
        return choice

    async def _screen(self, choice: Choice, head_start: HeadStart) -> Json | None:
        """The reply to give, if the request must not be sent."""
        refusal = await choice.screen(head_start.start)
        return self._stored.unsent(self.request, refusal) if refusal and self._stored else refusal

    async def _send(self, send: Send, request: Json) -> Any:
        return await send(self._stored.completed(request) if self._stored else request)

    async def _ask(self, send: Send, flow: Flow, request: Json, attempt: str) -> Json:
        reply = await flow.journal.recall_reply(attempt)
        return self._received(flow, await self._send(send, request) if reply is None else reply, attempt)

    def _received(self, flow: Flow, reply: Json, attempt: str) -> Json:
        flow.journal.remember_reply(attempt, reply)
        with parsing("reply"):
            self._usage = add_usage(self._usage, pick(reply, self.api.usage_keys))
            if self._stored:
                self._stored.note_reply(reply)
        return reply

    async def _send_and_drain(self, send: Send, request: Json) -> Json:
        return await Relay(self.api).drain(await send(request))

    async def _settle(self, reply: Json) -> Json:
        with parsing("reply"):
            bodies = self.api.choices(reply)
        first = self._choices[0]
        for _ in bodies[1:]:
            self._start_choice(first.flow.wait, first.ask)
        work = [partial(choice.settle, body) for choice, body in zip(self._choices, bodies, strict=True)]
        if first.flow.wait is loop.blocking or len(work) == 1:
            return self._join([await settle() for settle in work])
        tasks = [asyncio.ensure_future(settle()) for settle in work]
        try:
            return self._join(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _join(self, choices: list[Json]) -> Json:
        with parsing("reply"):
            if self._stored and self.runs[0].ending not in (None, "fallback"):
                self._stored.note_released(self._outgoing.body, choices[0])
            return dict(with_counts(self.api.join_choices(choices), self._usage))

    async def _guarded_events(self, send: Send) -> AsyncGenerator[Json, None]:
        """The events that may be shown, after an empty one that says that the request has been sent."""
        relay = Relay(self.api)
        with contextlib.ExitStack() as self._open_flows:
            head_start = self._open_flows.enter_context(HeadStart(send, self._outgoing, loop.awaiting))
            ask = partial(self._ask, partial(self._send_and_drain, send))
            choice = self._start_choice(loop.awaiting, ask)
            flow, reply = choice.flow, await self._screen(choice, head_start)
            if reply is None and await flow.journal.recall_reply(_FIRST_ATTEMPT) is not None:
                reply = await self._settle(await ask(flow, self._outgoing.body, _FIRST_ATTEMPT))
            is_sent = reply is None
            if reply is None:
                events = await self._send(head_start.send, self._outgoing.body)
                yield {}
                if self.hold or not self.api.can_stream_early(self.request):
                    reply = await self._settle(
                        self._received(flow, await relay.drain(events), _FIRST_ATTEMPT)
                    )
                else:
                    async with contextlib.aclosing(self._early_events(choice, relay, events)) as early:
                        async for event in early:
                            yield event
                    reply = self._join([choice.outcome(relay.released)])
            remaining = list(relay.remaining_events(reply))
        if not is_sent:
            yield {}
        for event in remaining:
            yield event

    async def _early_events(self, choice: Choice, relay: Relay, events: Events) -> AsyncGenerator[Json, None]:
        """The events of the sentences that pass before the reply is whole. The flow has ended after them."""
        flow = choice.flow

        def whole_case() -> Case:
            return choice.read(self._received(flow, relay.reply(), _FIRST_ATTEMPT))

        texts = release(flow, map_stream(events, relay.add), again=choice.retry, whole=whole_case)
        with choice.blocking_quietly():
            async with contextlib.aclosing(texts):
                async for text in texts:
                    if not flow.result.ending:  # the last piece goes with the rest of the reply
                        for event in relay.early_events(text, flow.restore(text)):
                            yield event
