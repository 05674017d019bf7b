"""Reasoning that the caller must not see, but that the vendor wants back with a call's result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from remand.apis.base import ApiFormat, Block, Json
from remand.apis.conversation import read_messages
from remand.messages import SYSTEM_ROLES, Message, ToolCall
from remand.runtime.recent import Recent


class WithheldReasoning:
    """Keeps it in a guard's memory until the next request of the same conversation."""

    def __init__(self, api: ApiFormat, request: Json, kept: Recent[Any], owner: Sequence[str]) -> None:
        self._api = api
        self._request = request
        self._kept = kept
        self._owner = owner

    def keep(self, reasoning: Sequence[Block], call: ToolCall) -> None:
        """Keep the reasoning that came with this call. With none, forget that of an earlier reply like it."""
        if "messages" in self._request and (reasoning or self._may_have(call)):
            self._kept.put(*self._owner, str(call.id), call.name, value=True)
            self._kept.put(*self._key(self._request["messages"], call), value=reasoning)

    def restored(self, history: Sequence[Message]) -> Json:
        """The request, with the kept reasoning put back beside the calls of its history."""
        calls = (call for message in history for call in message.tool_calls)
        if "messages" not in self._request or not any(map(self._may_have, calls)):
            return self._request
        given, restored = self._request["messages"], []
        for index, raw in enumerate(given):
            calls = (call for message in self._read([raw]) for call in message.tool_calls)
            call = next(filter(self._may_have, calls), None)
            reasoning = self._kept.get(*self._key(given[:index], call)) if call else None
            restored.append(self._api.with_reasoning(raw, reasoning) if reasoning else raw)
        return self._request | {"messages": restored}

    def _may_have(self, call: ToolCall) -> bool:
        """A quick test, which spares most requests the reading of their history for each call."""
        return bool(self._kept.get(*self._owner, str(call.id), call.name))

    def _key(self, earlier: Sequence[Any], call: ToolCall) -> list[str]:
        """Some servers number their calls from zero, so an id alone could be another conversation's."""
        said = [message.text for message in self._read(earlier) if message.role not in SYSTEM_ROLES]
        return [*self._owner, type(self._api).__name__, *said, str(call.id), call.text]

    def _read(self, raw_messages: Sequence[Any]) -> list[Message]:
        return read_messages(self._api.messages({"messages": list(raw_messages)}))
