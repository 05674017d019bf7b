"""One request to a model, in any API format: send it, judge the reply, and act on the verdict."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

from remand.apis.base import ApiFormat, Json, parsing
from remand.apis.json_tools import add_usage, pick
from remand.case import Case
from remand.clients.relay import Events, Relay, map_stream
from remand.clients.reply import Reply
from remand.clients.request import Request
from remand.errors import CaseError
from remand.flow.base import BaseGuard
from remand.flow.flow import Flow
from remand.flow.repair import revision_request
from remand.flow.replay import Journal
from remand.flow.run import Run
from remand.flow.stream import release
from remand.runtime import loop
from remand.tagging import current_tags, tags
from remand.verdict import Rejected, Verdict

Send = Callable[[Json], Awaitable[Any]]  # takes a request, and gives a reply or a stream's events

_FIRST_ATTEMPT = ""


def exchange_type(guard: BaseGuard) -> type[BaseExchange]:
    return WatchedExchange if guard.watcher else Exchange


def open_exchange(guard: BaseGuard, api: ApiFormat, request: Json, **settings: Any) -> BaseExchange:
    """The exchange for one request, which enforces the guard or, for a monitor, only watches."""
    return exchange_type(guard)(guard, api, request, **settings)


class BaseExchange:
    """Use it once, by `reply` or `stream` or their sync forms.

    `context` is more evidence: a value, or a function of the request. Where `blocked` is given, that text
    and the stop reason of a content filter take the place of `Rejected`. `metadata_tags` names the keys
    of the request's metadata that become tags.
    """

    enforces: ClassVar[bool]

    def __init__(
        self,
        guard: BaseGuard,
        api: ApiFormat,
        request: Json,
        *,
        context: Any = None,
        hold: bool = False,
        blocked: str | None = None,
        metadata_tags: Sequence[str] = (),
        journal: Callable[[Case], Journal] | None = None,
    ) -> None:
        self.guard = guard
        self.api = api
        self.request = request
        self.hold = hold
        self.blocked = blocked
        self._make_journal = journal
        self._flows: list[Flow] = []
        self._usage: Json = {}
        self._read_request(context, metadata_tags)

    def _read_request(self, context: Any, metadata_tags: Sequence[str]) -> None:
        documents = context(self.request) if callable(context) else context
        with parsing("request", CaseError):
            from_metadata = pick(self.api.metadata(self.request), metadata_tags) if metadata_tags else {}
            self._outgoing = Request(self.api, self.request, documents, self.guard.checker.fingerprint)
        # A stream is read later, perhaps under other tags. The caller's own tags win over the metadata.
        with tags(from_metadata | current_tags()):
            self._opened_in = contextvars.copy_context()

    @property
    def runs(self) -> list[Run]:
        """One for each choice."""
        return [flow.result for flow in self._flows]

    @property
    def verdict(self) -> Verdict | None:
        """The last verdict on the choice that did worst."""
        verdicts = [run.verdict for run in self.runs if run.verdict is not None]
        return min(verdicts, key=lambda verdict: (bool(verdict), verdict.score or 0), default=None)

    def verdict_id(self) -> str | None:
        """The id of `verdict`, once the reply is settled."""
        verdict = self.verdict
        return verdict.id if verdict is not None and all(run.ending for run in self.runs) else None

    async def reply(self, send: Send, wait: loop.Wait = loop.awaiting) -> Json:
        raise NotImplementedError

    async def stream(self, send: Send) -> AsyncGenerator[Json, None]:
        """Send the request now, so that its errors are raised here, and give the events that may be shown."""
        raise NotImplementedError

    def reply_sync(self, send: Callable[[Json], Any]) -> Json:
        async def send_in_this_thread(request: Json) -> Any:
            return send(request)

        return loop.drive(self.reply(send_in_this_thread, loop.blocking))

    def stream_sync(self, send: Callable[[Json], Iterable[Json]]) -> Generator[Json, None, None]:
        raise NotImplementedError


class Exchange(BaseExchange):
    """The caller gets only what passed, or what an action chose."""

    enforces = True

    async def reply(self, send: Send, wait: loop.Wait = loop.awaiting) -> Json:
        flow = self._start_flow(wait)
        if refusal := await self._screen(flow):
            return refusal
        reply = await self._ask(flow, send, self._outgoing.body, _FIRST_ATTEMPT)
        return await self._settle(flow, reply, send)

    async def stream(self, send: Send) -> AsyncGenerator[Json, None]:
        flow = self._start_flow(loop.awaiting)
        reply = await self._screen(flow)
        if reply is None and await flow.journal.recall_reply(_FIRST_ATTEMPT) is not None:
            send_whole = partial(self._send_and_drain, send)
            earlier = await self._ask(flow, send_whole, self._outgoing.body, _FIRST_ATTEMPT)
            reply = await self._settle(flow, earlier, send_whole)
        if reply is not None:
            return _as_stream(Relay(self.api).remaining_events(reply))
        return self._guarded_events(flow, await send(self._outgoing.body), send)

    def stream_sync(self, send: Callable[[Json], Iterable[Json]]) -> Generator[Json, None, None]:
        return loop.iterate(loop.run(self.stream(partial(loop.in_thread, send))))

    def _start_flow(self, wait: loop.Wait) -> Flow:
        flow = self._opened_in.run(self.guard.flow, self._outgoing.evidence, wait)
        if self._flows:
            flow.journal = self._flows[0].journal
        elif self._make_journal:
            flow.journal = self._make_journal(flow.evidence)
        self._flows.append(flow)
        return flow

    async def _screen(self, flow: Flow) -> Json | None:
        """The reply to give, if the request must not be sent."""
        flow.rebuild = self._outgoing.redact
        choice = _Choice(self, flow)
        with choice.blocking_quietly():
            if await flow.screen():
                return None
        choice.read(self.api.empty_reply(self.request))
        return choice.outcome()

    async def _ask(self, flow: Flow, send: Send, request: Json, attempt: str) -> Json:
        reply = await flow.journal.recall_reply(attempt)
        return self._received(flow, await send(request) if reply is None else reply, attempt)

    def _received(self, flow: Flow, reply: Json, attempt: str) -> Json:
        flow.journal.remember_reply(attempt, reply)
        with parsing("reply"):
            self._usage = add_usage(self._usage, pick(reply, self.api.usage_keys))
        return reply

    async def _send_and_drain(self, send: Send, request: Json) -> Json:
        return await Relay(self.api).drain(await send(request))

    async def _settle(self, first_flow: Flow, reply: Json, send: Send) -> Json:
        """Each choice has a flow of its own."""
        with parsing("reply"):
            bodies = self.api.choices(reply)
        flows = [first_flow, *(self._start_flow(first_flow.wait) for _ in bodies[1:])]
        choices = [_Choice(self, flow, send, number) for number, flow in enumerate(flows)]
        work = [partial(choice.settle, body) for choice, body in zip(choices, bodies, strict=True)]
        if first_flow.wait is loop.blocking or len(work) == 1:
            return self._join([await settle() for settle in work])
        tasks = [asyncio.ensure_future(settle()) for settle in work]
        try:
            return self._join(await asyncio.gather(*tasks))
        finally:
            for task in tasks:
                task.cancel()

    def _join(self, choices: list[Json]) -> Json:
        with parsing("reply"):
            return self.api.join_choices(choices) | self._usage

    async def _guarded_events(self, flow: Flow, events: Events, send: Send) -> AsyncGenerator[Json, None]:
        relay = Relay(self.api)
        send_whole = partial(self._send_and_drain, send)
        if self.hold or not self.api.can_stream_early(self.request):
            whole = self._received(flow, await relay.drain(events), _FIRST_ATTEMPT)
            reply = await self._settle(flow, whole, send_whole)
        else:
            choice = _Choice(self, flow, send_whole)

            def whole_case() -> Case:
                return choice.read(self._received(flow, relay.reply(), _FIRST_ATTEMPT))

            texts = release(flow, map_stream(events, relay.add), again=choice.retry, whole=whole_case)
            with choice.blocking_quietly():
                async with contextlib.aclosing(texts):
                    async for text in texts:
                        if not flow.result.ending:  # the last piece goes with the rest of the reply
                            for event in relay.early_events(text):
                                yield event
            reply = self._join([choice.outcome(relay.released)])
        for event in relay.remaining_events(reply):
            yield event


class _Choice:
    """One choice of a reply, on its way through a flow. `reply` is its latest attempt."""

    reply: Reply

    def __init__(self, exchange: Exchange, flow: Flow, send: Send | None = None, number: int = 0) -> None:
        self.exchange = exchange
        self.flow = flow
        self.send = send
        self.number = number
        self.retries = 0

    def read(self, body: Json) -> Case:
        self.reply = Reply(self.exchange._outgoing, body, is_retry=self.retries > 0)
        return self.reply.enter(self.flow)

    async def retry(self, reasons: str | None) -> Case:
        assert self.send and reasons
        self.retries += 1
        objection = revision_request(reasons, has_calls=bool(self.reply.calls))
        request = self.exchange._outgoing.for_retry(self.reply.as_quoted(), objection)
        attempt = f"retry {self.retries} of choice {self.number}"
        return self.read(await self.exchange._ask(self.flow, self.send, request, attempt))

    async def settle(self, body: Json) -> Json:
        with self.blocking_quietly():
            await self.flow.settle(self.read(body), self.retry)
        return self.outcome()

    def blocking_quietly(self) -> contextlib.AbstractContextManager[None]:
        """Swallows `Rejected`, if the exchange gives a filtered reply in its place."""
        return contextlib.nullcontext() if self.exchange.blocked is None else contextlib.suppress(Rejected)

    def outcome(self, released: str = "") -> Json:
        with parsing("reply"):
            if not self.flow.result.ending:
                return self.reply.filtered(self.exchange.blocked or "", released, has_fallback=False)
            return self.reply.outcome(self.flow, released)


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
                    self._opened_in.run(self._watcher.observe, Reply(self._outgoing, body).case)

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


async def _as_stream(events: Iterable[Json]) -> AsyncGenerator[Json, None]:
    for event in events:
        yield event
