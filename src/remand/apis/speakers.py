"""Who speaks in a message, however a vendor, a framework or an export spells that."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from remand.apis import block_kinds
from remand.apis.content import RESULT_SUFFIXES, TEXT_KINDS
from remand.apis.json_tools import omit
from remand.apis.tools import as_plain
from remand.messages import CLIENT_ROLE, Message

ROLES = {
    **{role: role for role in ("user", "assistant", "system", "developer", "tool")},
    "human": "user",
    **dict.fromkeys(("agent", "ai", "bot", "chatbot", "gpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "ipython"), "tool"),
}

_ROLE_KEYS = ("role", "speaker", "from", "author")
_CONTENT_KEYS = ("content", "text", "value", "parts")
_LANGCHAIN_TYPES = ("human", "ai", "user", "assistant", "system", "tool")
_CALLERS_ITEMS = (*TEXT_KINDS, "mcp_approval_response", "additional_tools")
_ONE_ELEMENT = re.compile(r"\s*<([A-Za-z][\w-]*)[^<>]*>.*</\1>\s*", re.DOTALL)


def standard_message(raw: Any) -> Any:
    """The message with `role` and `content`, which exports also call `speaker` and `text`, and the like."""
    raw = as_plain(raw)
    if not isinstance(raw, Mapping):
        return raw
    if isinstance(raw.get("content"), str) and raw.get("role") in ("user", "assistant", "system", "tool"):
        return raw
    role_key = next((key for key in _ROLE_KEYS if raw.get(key) is not None), None)
    kind = raw.get("type")
    if role_key is None and str(kind).lower() in _LANGCHAIN_TYPES:
        role_key = "type"
    if role_key is None or (role_key != "role" and kind in block_kinds.ITEMS):
        return _without_nulls(raw)  # an item of OpenAI's Responses
    speaker = str(raw[role_key]).strip()
    standard = omit(raw, role_key) | {"role": ROLES.get(speaker.lower(), speaker)}
    if key := next((key for key in _CONTENT_KEYS if raw.get(key) is not None), None):
        content = standard.pop(key)
        standard["content"] = list(map(_without_nulls, content)) if isinstance(content, list) else content
    return standard


def _without_nulls(block: Any) -> Any:
    """Parquet gives each item of a list the keys of all the others."""
    if not isinstance(block, Mapping):
        return block
    return {key: value for key, value in block.items() if value is not None}


def role_of(standard: Any) -> str | None:
    """The role of a standard message. An item of OpenAI's Responses has none, but its kind tells."""
    if not isinstance(standard, Mapping):
        return standard.role if isinstance(standard, Message) else None
    if "role" in standard:
        return str(standard["role"])
    kind = str(standard.get("type"))
    if kind.endswith(RESULT_SUFFIXES):
        return "tool"
    return CLIENT_ROLE if kind in _CALLERS_ITEMS else "assistant"


def assistant_turns(raw_messages: Sequence[Any]) -> list[range]:
    """The indexes of each of the assistant's turns. In OpenAI's Responses, one turn is several items."""
    turns: list[range] = []
    previous_is_item = False
    for index, raw in enumerate(map(standard_message, raw_messages)):
        if role_of(raw) != "assistant":
            continue
        is_item = isinstance(raw, Mapping) and ("role" not in raw or bool(raw.get("phase")))
        if turns and turns[-1].stop == index and (is_item or previous_is_item):
            turns[-1] = range(turns[-1].start, index + 1)
        else:
            turns.append(range(index, index + 1))
        previous_is_item = is_item
    return turns


def is_one_element(text: str) -> bool:
    """Whether a text is wrapped whole in a tag, as the notes that programs add for a model are."""
    return bool(_ONE_ELEMENT.fullmatch(text))


def with_speakers_resolved(history: list[Message]) -> list[Message]:
    """The history in which unknown speakers are users, and the notes of the user's program are not.

    A coding agent sends its reminders and its working folder as the user's messages. Such a note is one
    tag, and follows a tool's result or stands beside the user's own words. It is still screened as input.
    """
    resolved = [
        replace(message, role="user", name=message.name or message.role)
        if message.is_input and message.role not in ("user", CLIENT_ROLE)
        else message
        for message in history
    ]
    is_wrapped = [message.role == "user" and is_one_element(message.text) for message in resolved]
    if not any(is_wrapped):
        return resolved
    users = [index for index, message in enumerate(resolved) if message.role == "user" and message.text]
    own_words = {index for index in users if not is_wrapped[index]}
    start = 0  # of the messages since the assistant last spoke
    for end, message in enumerate([*resolved, Message("assistant")]):
        if message.role != "assistant":
            continue
        between = range(start, end)
        is_mid_task = start > users[0] and any(resolved[index].role == "tool" for index in between)
        if is_mid_task or own_words.intersection(between):
            for index in filter(is_wrapped.__getitem__, between):
                resolved[index] = replace(resolved[index], role=CLIENT_ROLE)
        start = end + 1
    return resolved
