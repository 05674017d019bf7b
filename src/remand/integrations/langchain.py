"""LangChain and LangGraph: `GuardMiddleware` for `create_agent`, `guarded_model` for graphs and chains."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.prompt_values import PromptValue
from langchain_core.runnables import Runnable, RunnableLambda

from remand.apis.base import Json
from remand.apis.json_tools import pick
from remand.clients.exchange import BaseExchange, open_exchange
from remand.clients.verdict_ids import METADATA_KEY
from remand.guard import Guard
from remand.integrations.langchain_messages import LANGCHAIN, as_reply
from remand.integrations.langchain_streams import hidden_from_streams
from remand.values import items


class GuardMiddleware(AgentMiddleware):
    """Put it first in the list. `context` is more evidence: a value, or a function of the `ModelRequest`."""

    def __init__(self, guard: Guard, *, context: Any = None) -> None:
        self.guard = guard
        self.context = context

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> Any:
        exchange = self._exchange(request)

        def send(turn: Json) -> Json:
            with _hidden_from_streams(exchange):
                return _agent_reply(handler(_with_conversation(request, turn)))

        return _agent_response(exchange, exchange.reply_sync(send), request)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[Any]]
    ) -> Any:
        exchange = self._exchange(request)

        async def send(turn: Json) -> Json:
            with _hidden_from_streams(exchange):
                return _agent_reply(await handler(_with_conversation(request, turn)))

        return _agent_response(exchange, await exchange.reply(send), request)

    def _exchange(self, request: ModelRequest) -> BaseExchange:
        context = (lambda _: self.context(request)) if callable(self.context) else self.context
        turn = {
            "system": request.system_message,
            "messages": request.messages,
            "tools": request.tools,
            "tool_choice": request.tool_choice,
        }
        return open_exchange(self.guard, LANGCHAIN, turn, context=context)


def guarded_model(
    guard: Guard, model: Runnable[Any, Any], *, context: Any = None
) -> Runnable[Any, AIMessage]:
    """A chat model, with its tools bound, under the guard. `context` may be a function of the messages."""

    def open_for(given: Any, options: Json) -> BaseExchange:
        messages = (
            given.to_messages() if isinstance(given, PromptValue) else convert_to_messages(items(given))
        )
        settings = {**getattr(model, "kwargs", {}), **options}  # `bind_tools` keeps its settings there
        turn = {"messages": messages} | pick(settings, ("tools", "tool_choice", "function_call"))
        documents = (lambda _: context(messages)) if callable(context) else context
        return open_exchange(guard, LANGCHAIN, turn, context=documents)

    def invoke(given: Any, **options: Any) -> AIMessage:
        exchange = open_for(given, options)

        def send(turn: Json) -> Json:
            with _hidden_from_streams(exchange):
                return as_reply(model.invoke(turn["messages"], **options))

        return _message(exchange, exchange.reply_sync(send))

    async def invoke_async(given: Any, **options: Any) -> AIMessage:
        exchange = open_for(given, options)

        async def send(turn: Json) -> Json:
            with _hidden_from_streams(exchange):
                return as_reply(await model.ainvoke(turn["messages"], **options))

        return _message(exchange, await exchange.reply(send))

    return RunnableLambda(invoke, invoke_async, name="guarded_model")


def _hidden_from_streams(exchange: BaseExchange) -> contextlib.AbstractContextManager[None]:
    return hidden_from_streams() if exchange.enforces else contextlib.nullcontext()


def _with_conversation(request: ModelRequest, turn: Json) -> ModelRequest:
    return request.override(system_message=turn["system"], messages=turn["messages"])


def _agent_reply(response: ModelResponse) -> Json:
    message, *results = response.result
    return as_reply(message) | {"results": results, "structured": response.structured_response}


def _message(exchange: BaseExchange, reply: Json) -> AIMessage:
    message: AIMessage = reply["message"]
    changes: Json = {"usage_metadata": reply["usage"]} if reply["usage"] else {}
    if verdict_id := exchange.verdict_id():
        changes["response_metadata"] = message.response_metadata | {METADATA_KEY: verdict_id}
    return message.model_copy(update=changes) if changes else message


def _agent_response(exchange: BaseExchange, reply: Json, request: ModelRequest) -> ModelResponse:
    structured = reply.get("structured")
    if request.response_format and exchange.runs and exchange.runs[0].ending == "fallback":
        structured = exchange.runs[0].output  # without one, the agent would ask again and again
    return ModelResponse([_message(exchange, reply), *reply.get("results", ())], structured)
