"""One request to a model, in any API format: send it, judge the reply, and act on the verdict."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Generator, Iterable, Sequence
from functools import partial
from typing import Any, ClassVar

from remand.apis.base import ApiFormat, Json
from remand.apis.errors import parsing
from remand.apis.json_tools import add_usage, pick, with_counts
from remand.case import Case
from remand.clients.relay import Events, Relay, map_stream
from remand.clients.reply import Reply
from remand.clients.request import Request
from remand.errors import CaseError
from remand.flow.base import BaseGuard
from remand.flow.flow import Flow, NoNewOutput
from remand.flow.journal import is_pause
from remand.flow.redaction import Redactions
from remand.flow.repair import revision_request
from remand.flow.replay import Journal
from remand.flow.run import Run
from remand.flow.stream import release
from remand.messages import ToolCall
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
        self._choices: list[_Choice] = []
        self._usage: Json = {}
        self._read_request(context, metadata_tags)

    def _read_request(self, context: Any, metadata_tags: Sequence[str]) -> None:
        with self.guard.recording_errors(), parsing("request", CaseError):
            from_metadata = pick(self.api.metadata(self.request), metadata_tags) if metadata_tags else {}
        # The caller's own tags win over the metadata.
        with tags(from_metadata | current_tags()), self.guard.recording_errors():
            documents = context(self.request) if callable(context) else context
            with parsing("request", CaseError):
                memory = self.guard.checker.memory
                self._outgoing = Request(self.api, self.request, documents, memory, current_tags())
            self._opened_in = contextvars.copy_context()  # a stream is read later, perhaps under other tags

    @property
    def runs(self) -> list[Run]:
        """One for each choice."""
        return [choice.flow.result for choice in self._choices]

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
    _open_flows: contextlib.ExitStack

    async def reply(self, send: Send, wait: loop.Wait = loop.awaiting) -> Json:
        with contextlib.ExitStack() as self._open_flows:
            first = self._start_choice(wait, send)
            if refusal := await first.screen():
                return refusal
            return await self._settle(await self._ask(first.flow, send, self._outgoing.body, _FIRST_ATTEMPT))

    async def stream(self, send: Send) -> AsyncGenerator[Json, None]:
        events = self._guarded_events(send)
        await anext(events)  # once it has begun, closing it puts the request on record
        return events

    def stream_sync(self, send: Callable[[Json], Iterable[Json]]) -> Generator[Json, None, None]:
        return loop.iterate(loop.run(self.stream(partial(loop.in_thread, send))))

    def _start_choice(self, wait: loop.Wait, send: Send) -> _Choice:
        """Each choice has a flow of its own. All go on record together, once the whole reply is made."""
        journal = self._choices[0].flow.journal if self._choices else None
        if journal is None and self._make_journal:
            journal = self._make_journal(self._outgoing.evidence)
        choice = self._opened_in.run(_Choice, self, wait, send, journal)
        self._choices.append(choice)
        self._open_flows.enter_context(choice.flow)
        return choice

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

    async def _settle(self, reply: Json) -> Json:
        with parsing("reply"):
            bodies = self.api.choices(reply)
        first = self._choices[0]
        for _ in bodies[1:]:
            self._start_choice(first.flow.wait, first.send)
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
            return dict(with_counts(self.api.join_choices(choices), self._usage))

    async def _guarded_events(self, send: Send) -> AsyncGenerator[Json, None]:
        """The events that may be shown, after an empty one that says that the request has been sent."""
        relay = Relay(self.api)
        with contextlib.ExitStack() as self._open_flows:
            choice = self._start_choice(loop.awaiting, partial(self._send_and_drain, send))
            flow, reply = choice.flow, await choice.screen()
            if reply is None and await flow.journal.recall_reply(_FIRST_ATTEMPT) is not None:
                reply = await self._settle(
                    await self._ask(flow, choice.send, self._outgoing.body, _FIRST_ATTEMPT)
                )
            is_sent = reply is None
            if reply is None:
                events = await send(self._outgoing.body)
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

    async def _early_events(
        self, choice: _Choice, relay: Relay, events: Events
    ) -> AsyncGenerator[Json, None]:
        """The events of the sentences that pass before the reply is whole. The flow has ended after them."""
        flow = choice.flow

        def whole_case() -> Case:
            return choice.read(self._received(flow, relay.reply(), _FIRST_ATTEMPT))

        texts = release(flow, map_stream(events, relay.add), again=choice.retry, whole=whole_case)
        with choice.blocking_quietly():
            async with contextlib.aclosing(texts):
                async for text in texts:
                    if not flow.result.ending:  # the last piece goes with the rest of the reply
                        for event in relay.early_events(text):
                            yield event


class _Choice:
    """One choice of a reply, and the `Caller` of its flow. `reply` is its latest attempt."""

    flow: Flow
    reply: Reply
    can_mask_request = True

    def __init__(self, exchange: Exchange, wait: loop.Wait, send: Send, journal: Journal | None) -> None:
        self.exchange = exchange
        self.request = exchange._outgoing
        self.send = send
        self.number = len(exchange._choices)
        self.retries = 0
        masking = exchange._choices[0].flow.masking if self.number else None
        self.flow = exchange.guard.flow(
            self.request.evidence, wait, caller=self, journal=journal, masking=masking
        )

    async def mask_request(self, redactions: Redactions) -> Case:
        return self.request.redact(redactions)

    def mask_reply(self, redacted: Case) -> Case | None:
        return self.reply.with_redacted_answers(redacted)

    def calls_that_run(self, case: Case) -> Sequence[ToolCall]:
        return self.reply.calls

    async def screen(self) -> Json | None:
        """The reply to give, if the request must not be sent."""
        with self.blocking_quietly():
            if await self.flow.screen():
                return None
        self.read(self.exchange.api.empty_reply(self.exchange.request))
        return self.outcome()

    def read(self, body: Json) -> Case:
        self.reply = Reply(self.request, body, is_retry=self.retries > 0)
        return self.reply.enter(self.flow)

    async def retry(self, reasons: str | None) -> Case:
        assert reasons
        self.retries += 1
        objection = revision_request(reasons, has_calls=bool(self.reply.calls))
        request = self.request.for_retry(self.reply.as_quoted(), objection)
        attempt = f"retry {self.retries} of choice {self.number}"
        try:
            return self.read(await self.exchange._ask(self.flow, self.send, request, attempt))
        except Exception as error:
            if is_pause(error):
                raise
            failure = type(error).__name__
        # The vendor's error may quote the request, which holds the rejected reply, so it goes no further.
        raise NoNewOutput(failure)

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
                return self.reply.filtered(
                    self.flow, self.exchange.blocked or "", released, has_fallback=False
                )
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
