"""Strands Agents: `Agent(plugins=[GuardPlugin(guard)])`."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import AsyncGenerator, Callable, Collection
from contextvars import ContextVar
from functools import partial
from typing import Any, NoReturn

from strands.event_loop.streaming import process_stream
from strands.hooks import BeforeModelCallEvent
from strands.interrupt import InterruptException
from strands.middleware import InvokeModelContext, InvokeModelStage, ModelStopReason
from strands.plugins import Plugin
from strands.types.session import decode_bytes_values, encode_bytes_values

from remand.apis.base import Json
from remand.apis.bedrock_converse import CONVERSE, Converse
from remand.apis.streaming import StreamedText
from remand.case import Case
from remand.clients.exchange import BaseExchange, WatchedExchange, exchange_type, open_exchange
from remand.clients.verdict_ids import METADATA_KEY
from remand.errors import ConfigError
from remand.flow.journal import may_pause
from remand.flow.replay import Ask, ReplayingJournal
from remand.guard import Guard

Events = AsyncGenerator[Any, None]
NextStage = Callable[[InvokeModelContext], Events]

_JOURNAL_KEY = "remand_journal"  # in the agent's state, which a session manager saves

# While `Approve` asks: the agent, and a digest of what it asks about.
_question: ContextVar[tuple[Any, str] | None] = ContextVar("remand_strands_question", default=None)


def interrupt(reason: Any = None) -> Any:
    """Inside `Approve`: pause the agent with a Strands interrupt. Once resumed, it gives the response."""
    if (question := _question.get()) is None:
        raise ConfigError("interrupt() works only inside Approve, in a guard that was given to GuardPlugin")
    agent, subject = question
    return BeforeModelCallEvent(agent=agent).interrupt(f"remand-approval-{subject}", reason=reason)


class GuardPlugin(Plugin):
    """`context` is more evidence: a value, or a function of the turn's `InvokeModelContext`."""

    name = "remand"

    def __init__(self, guard: Guard, *, context: Any = None) -> None:
        super().__init__()
        self.guard = guard
        self.context = context

    def init_agent(self, agent: Any) -> None:
        agent.add_middleware(InvokeModelStage, self._run_turn)
        if exchange_type(self.guard).enforces:
            agent.structured_output_async = _refuse_structured_output  # it skips all middleware

    def _run_turn(self, turn: InvokeModelContext, next_stage: NextStage) -> Events:
        request = {
            "system": turn.system_prompt,
            "messages": turn.messages,
            "toolConfig": {"tools": turn.tool_specs, "toolChoice": turn.tool_choice},
        }
        context = (lambda _: self.context(turn)) if callable(self.context) else self.context
        journal = partial(_AgentJournal, turn.agent) if may_pause(self.guard.on_fail) else None
        exchange = open_exchange(
            self.guard, _StrandsMessages(turn), request, context=context, journal=journal
        )
        if isinstance(exchange, WatchedExchange):
            return _watch_turn(exchange, turn, next_stage)
        return _guard_turn(exchange, turn, next_stage)


async def _watch_turn(exchange: WatchedExchange, turn: InvokeModelContext, next_stage: NextStage) -> Events:
    async with contextlib.aclosing(next_stage(turn)) as events:
        async for event in events:
            if isinstance(event, ModelStopReason):
                exchange.observe(partial(_as_reply, event))
            yield event


async def _guard_turn(exchange: BaseExchange, turn: InvokeModelContext, next_stage: NextStage) -> Events:
    notices: list[Any] = []

    async def send(request: Json) -> Json:
        sent = turn.replace(system_prompt=request["system"], messages=request["messages"])
        events = [event async for event in next_stage(sent)]
        notices.extend(filter(_asks_to_blank_the_input, events))
        stop = [event for event in events if isinstance(event, ModelStopReason)][-1]
        if stop.stop_reason == "cancelled":
            raise _Cancelled(stop)
        return _as_reply(stop)

    try:
        reply = await exchange.reply(send)
    except _Cancelled as cancelled:
        yield cancelled.args[0]
        return
    turn.invocation_state.setdefault("request_state", {})[METADATA_KEY] = exchange.verdict_id()
    for notice in notices:
        yield notice
    async for event in process_stream(_stream_of(reply)):
        if not isinstance(event, ModelStopReason):
            yield event
    yield ModelStopReason(reply["stopReason"], reply["output"]["message"], reply["usage"], reply["metrics"])


def _asks_to_blank_the_input(event: Any) -> bool:
    """A Bedrock guardrail that has blocked the user's message tells the agent so in an event."""
    return "redactUserContentMessage" in event.get("event", {}).get("redactContent", ())


class _Cancelled(BaseException):
    """The framework has already put its own notice in place of the reply."""


class _AgentJournal(ReplayingJournal):
    """Lies in the agent's state from the pause until the turn is run again."""

    def __init__(self, agent: Any, evidence: Case) -> None:
        super().__init__(evidence)
        self._agent = agent

    async def load(self) -> dict[str, Any]:
        return dict(decode_bytes_values(self._agent.state.get(_JOURNAL_KEY) or {}))

    async def answer(self, case: Case, ask: Ask) -> bool:
        token = _question.set((self._agent, self.subject(case)))
        try:
            is_approved = await ask()
        except InterruptException:
            self._agent.state.set(_JOURNAL_KEY, encode_bytes_values(self.entries))
            raise
        finally:
            _question.reset(token)
        self._agent.state.delete(_JOURNAL_KEY)
        return is_approved


class _StrandsMessages(Converse):
    """Strands keeps messages in Converse's shape. A structured answer comes as a call of a tool."""

    def __init__(self, turn: InvokeModelContext) -> None:
        tools = turn.agent.tool_registry.dynamic_tools
        self.output_tools = [name for name, tool in tools.items() if tool.tool_type == "structured_output"]

    def answer_tools(self, request: Json) -> Collection[str]:
        return [*self.output_tools, *super().answer_tools(request)]

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        """Where a structured answer is wanted, a fallback of that form is given as the tool's call."""
        (block,) = reply["output"]["message"]["content"]
        with contextlib.suppress(ValueError):
            if self.output_tools and isinstance(answer := json.loads(block["text"]), dict):
                call = {
                    "toolUseId": f"tooluse_{os.urandom(8).hex()}",
                    "name": self.output_tools[0],
                    "input": answer,
                }
                message = {"role": "assistant", "content": [{"toolUse": call}]}
                return reply | {"output": {"message": message}, "stopReason": "tool_use"}
        return super().mark_filtered(reply, has_fallback=has_fallback)


def _as_reply(event: ModelStopReason) -> Json:
    stop_reason, message, usage, metrics = event["stop"]
    return {"output": {"message": message}, "stopReason": stop_reason, "usage": usage, "metrics": metrics}


async def _stream_of(reply: Json) -> Events:
    for event in CONVERSE.events(reply):
        yield event.event(event.whole) if isinstance(event, StreamedText) else event


async def _refuse_structured_output(*args: Any, **kwargs: Any) -> NoReturn:
    raise ConfigError(
        "agent.structured_output can't be guarded; call agent(prompt, structured_output_model=...)"
    )
