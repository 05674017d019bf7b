"""Adding up a stream of chat completion chunks. Compatible servers differ from OpenAI in many details."""

from __future__ import annotations

import json
from collections.abc import Hashable
from typing import Any

from remand.apis.errors import UnreadableReply
from remand.apis.json_tools import Json, omit
from remand.apis.streaming import StreamAccumulator, TextDelta, append_text, snapshot

# A text under one of these keys is a label that may be repeated, not a piece of a longer text.
_LABEL_KEYS = (
    *("role", "id", "type", "format", "severity", "channel", "thought_signature"),
    *("finish_reason", "native_finish_reason", "stop_reason"),
)


class ChatAccumulator(StreamAccumulator):
    def __init__(self) -> None:
        self.head: Json = {}
        self.choices: dict[int, _Choice] = {}

    def add(self, event: Json) -> TextDelta | None:
        if error := event.get("error"):
            raise UnreadableReply(f"the stream ended with an error: {error}")
        for key, value in omit(event, "choices", "obfuscation").items():
            if value or key not in self.head:
                self.head[key] = value
        first_choice_text = ""
        for chunk in event.get("choices") or ():
            index = chunk.get("index") or 0
            if index not in self.choices:
                self.choices[index] = _Choice(index)
            text = self.choices[index].add(chunk)
            if index == 0:
                first_choice_text += text
        return TextDelta(0, first_choice_text) if first_choice_text else None

    def reply(self) -> Json:
        return self.head | {"choices": [self.choices[index].whole() for index in sorted(self.choices)]}


class _Choice:
    def __init__(self, index: int) -> None:
        self.fields: Json = {"index": index, "finish_reason": None}
        self.message: Json = {}
        self.content: list[Json] = []
        self.calls = _ToolCalls()

    def add(self, chunk: Json) -> str:
        """Add a chunk, and give its answer text."""
        delta = chunk.get("delta") or {}
        _merge(self.fields, omit(chunk, "index", "delta", "message"))
        _merge(self.message, omit(delta, "content", "tool_calls"))
        for fragment in delta.get("tool_calls") or ():
            self.calls.add(fragment)
        content = delta.get("content")
        if content is None:
            return ""
        # Mistral sends a list of pieces in some chunks, and plain text in others.
        pieces = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for piece in pieces:
            self._add_content(piece)
        return "".join(piece["text"] for piece in pieces if piece["type"] == "text")

    def _add_content(self, piece: Json) -> None:
        if piece["type"] == "text" and not piece["text"]:
            self.message.setdefault("content", "")
            return
        if not self.content or self.content[-1]["type"] != piece["type"]:
            self.content.append({})
        _merge(self.content[-1], piece)

    def whole(self) -> Json:
        message = snapshot(self.message)
        if content := snapshot(self.content):
            is_plain_text = len(content) == 1 and content[0]["type"] == "text"
            message["content"] = content[0]["text"] if is_plain_text else content
        if self.calls.calls:
            message["tool_calls"] = snapshot(self.calls.calls)
        return dict(snapshot(self.fields), message=message)


class _ToolCalls:
    """Sorts fragments into calls. OpenAI numbers its calls, but other servers give one index or none."""

    def __init__(self) -> None:
        self.calls: list[Json] = []
        self._by_id: dict[tuple[Hashable, str], Json] = {}
        self._latest: dict[Hashable, Json] = {}

    def add(self, fragment: Json) -> None:
        index, call_id = fragment.get("index"), fragment.get("id") or ""
        call = self._by_id.get((index, call_id)) or self._latest.get(index)
        if call is None and index is None and self.calls:
            call = self.calls[-1]
        if call is None or _starts_another_call(fragment, call):
            call = {}
            self.calls.append(call)
        self._latest[index] = call
        if call_id:
            self._by_id[index, call_id] = call
        fragment = omit(fragment, "index")
        if _name(fragment) == _name(call):  # some servers repeat the name in every fragment
            fragment |= {kind: omit(fragment[kind], "name") for kind in _kinds(fragment)}
        _merge(call, fragment)


def _starts_another_call(fragment: Json, call: Json) -> bool:
    if not _name(fragment) or not _name(call):
        return False
    if fragment.get("id") and call.get("id") and fragment["id"] != call["id"]:
        return True
    # With no id to tell them apart, a call ends where its arguments are complete.
    may_be_next = _name(fragment) != _name(call) or _arguments(fragment).lstrip().startswith("{")
    return may_be_next and _is_json(_arguments(call))


def _kinds(call: Json) -> list[str]:
    return [kind for kind in ("function", "custom") if call.get(kind)]


def _name(call: Json) -> str:
    return "".join(snapshot(call[kind].get("name")) or "" for kind in _kinds(call))


def _arguments(call: Json) -> str:
    arguments = snapshot((call.get("function") or {}).get("arguments")) or ""
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _merge(whole: Json, delta: Json) -> None:
    for key, value in delta.items():
        if isinstance(value, dict):
            _merge(_container(whole, key, {}), value)
        elif isinstance(value, list):
            _container(whole, key, []).extend(value)
        elif isinstance(value, str) and key not in _LABEL_KEYS:
            append_text(whole, key, value)
        elif value is not None and not whole.get(key):
            whole[key] = value


def _container(whole: Json, key: str, empty: Any) -> Any:
    """Servers send "" or null for a list or an object that has not begun."""
    if type(whole.get(key)) is not type(empty):
        if snapshot(whole.get(key)):
            raise UnreadableReply(f"the stream can't be read: its {key!r} changes its type")
        whole[key] = empty
    return whole[key]
