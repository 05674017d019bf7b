"""The one reader of conversations, for wrapped clients, the gateway, files and traces.

The shapes are told apart block by block, so a caller never has to say whose they are. Every text becomes a
part of a message or an `Aside`, unless `fields.py` says that it holds no content.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeGuard

from remand.apis import block_kinds
from remand.apis.content import (
    RESULT_SUFFIXES,
    TEXT_KINDS,
    Attached,
    Piece,
    Rest,
    StrayCall,
    UnknownBlock,
    as_evidence,
    beside_result,
    optional_text,
    pieces,
    rest_of,
    tool_result,
)
from remand.apis.errors import parsing, unjudgeable
from remand.apis.json_tools import Json, omit
from remand.apis.speakers import is_one_element, role_of, standard_message
from remand.apis.tools import as_plain
from remand.errors import CaseError
from remand.image import Image
from remand.messages import CLIENT_ROLE, SYSTEM_ROLES, Aside, Message, ToolCall
from remand.values import items, unread

REQUEST_PARTS = ("input", "context")
REPLY_PARTS = ("output", "tools")

_CALL_KEYS = ("tool_calls", "function_call")
_TAKEN_KEYS = ("role", "content", "attachments", "after_input")


@dataclass
class Conversation:
    """Messages in order. Each tool result is a message of its own, with its tool's name."""

    messages: list[Message] = field(default_factory=list)
    asides: list[Aside] = field(default_factory=list)


def read_conversation(raw_messages: Iterable[Any], *, is_reply: bool = False) -> Conversation:
    """With `is_reply` the messages are the turn to judge, and a block of an unknown kind is refused."""
    read = Conversation()
    tool_names: dict[str | None, str] = {}
    with parsing("conversation", CaseError):
        for raw in raw_messages:
            for piece in (
                (raw,) if isinstance(raw, Message) else _read_message(standard_message(raw), is_reply)
            ):
                if isinstance(piece, Aside):
                    read.asides.append(piece)
                    continue
                for call in piece.tool_calls:
                    if call.id:
                        tool_names[call.id] = call.name
                if piece.role == "tool" and not piece.name:
                    piece = replace(piece, name=tool_names.get(piece.tool_call_id))
                read.messages.append(piece)
    return read


def read_messages(raw_messages: Iterable[Any]) -> list[Message]:
    return read_conversation(raw_messages).messages


def asides_in(fields: Mapping[str, Any], parts: tuple[str, ...], *, are_settings: bool) -> Iterator[Aside]:
    """The texts in a request's fields outside its conversation. Only rules read the owner's settings."""
    for piece in as_evidence(rest_of(fields, "detail" if are_settings else None)):
        if isinstance(piece, Rest):
            yield Aside(parts, piece.kind, piece.text)
        else:
            yield Aside(("context",), "content", piece if isinstance(piece, str) else unread("a picture"))


def refuse_media(message: Mapping[str, Any]) -> None:
    """Raises for a chat message with sound or pictures. Some servers always send an empty `audio`."""
    if any((message.get("audio") or {}).values()):
        raise unjudgeable("audio")
    if message.get("images"):
        raise unjudgeable("images")


def system_message(content: Any) -> Json:
    """A system prompt that a vendor takes beside the messages, as one of them."""
    return {"role": "system", "content": content}


def _read_message(raw: Any, is_reply: bool) -> Iterator[Message | Aside]:
    if not isinstance(raw, Mapping):
        raise CaseError("a conversation must be a list of dicts")
    if len(raw) == 2 and isinstance(raw.get("content"), str) and raw.get("role") not in (None, "tool"):
        yield Message(raw["role"], raw["content"])
        return
    kind = raw.get("type")
    if kind not in (None, "message", *TEXT_KINDS) and ("role" not in raw or kind in block_kinds.ITEMS):
        role = role_of(raw)
        found = list(pieces([raw]))
        yield from _messages_of(Message("assistant" if role == "tool" else str(role)), found, is_reply)
        # Nothing says who wrote an item of an unknown kind, so it is screened as the caller's too.
        unknown = [piece for piece in found if isinstance(piece, UnknownBlock) and role == "assistant"]
        yield from (Aside(REQUEST_PARTS, "unknown", str(piece)) for piece in unknown)
        return
    if "role" not in raw or (len(raw) == 1 and raw["role"] not in SYSTEM_ROLES):
        raise CaseError("each message needs a role and a content")
    if is_reply:
        refuse_media(raw)
    speaker = Message(
        raw["role"], name=optional_text(raw.get("name")), after_input=bool(raw.get("after_input"))
    )
    yield from _messages_of(speaker, list(_pieces_of(raw)), is_reply)


def _pieces_of(raw: Mapping[str, Any]) -> Iterator[Piece]:
    attached = [Attached(item) if isinstance(item, str) else item for item in raw.get("attachments") or ()]
    if raw["role"] == "tool":
        result, *rest = tool_result(raw, [*items(raw.get("content")), *attached])
        assert isinstance(result, Message)
        yield replace(result, after_input=bool(raw.get("after_input")))
        yield from rest
        yield from beside_result(omit(raw, *_TAKEN_KEYS))
        return
    yield from pieces(raw.get("content"))
    yield from pieces(raw.get("refusal") or None)
    for item in attached:
        yield from [item] if isinstance(item, Attached) else pieces([item])
    yield from pieces([{"type": "image", "data": image} for image in items(raw.get("images"))])
    for call in map(as_plain, [call for key in _CALL_KEYS for call in items(raw.get(key))]):
        yield ToolCall.from_dict(call)
        yield from rest_of(call)  # this finds the call again, and whatever stands beside it
    others = omit(raw, *_TAKEN_KEYS, *_CALL_KEYS, "refusal", "images")
    for key, value in others.items():
        yield from rest_of({key: value}, "reasoning" if key in block_kinds.REASONING_KEYS else None)


def _messages_of(speaker: Message, found: list[Piece], is_reply: bool) -> Iterator[Message | Aside]:
    """Anthropic and Bedrock put tool results inside another speaker's message."""
    if all(isinstance(piece, Rest) for piece in found):  # its words are in a field that we don't know
        found = [piece.text if _is_own_prose(piece) else piece for piece in found]
    spoken: list[Piece] = []
    for piece in found:
        if isinstance(piece, Rest):
            if parts := _parts_of(piece, speaker, is_reply):
                is_thought = piece.kind == "reasoning" and speaker.role != "assistant"
                yield Aside(parts, "unknown" if is_thought else piece.kind, piece.text)
        elif isinstance(piece, Message):
            yield from _spoken(speaker, spoken, is_reply)
            yield piece
            spoken = []
        else:
            spoken.append(piece)
    yield from _spoken(speaker, spoken, is_reply)


def _is_own_prose(piece: Piece) -> TypeGuard[Rest]:
    return isinstance(piece, Rest) and piece.kind == "unknown" and not piece.in_evidence


def _parts_of(rest: Rest, speaker: Message, is_reply: bool) -> tuple[str, ...]:
    """No check is about the assistant's earlier turns, so what stands beside those has no part."""
    if rest.in_evidence or speaker.role in SYSTEM_ROLES:
        return ("context",)
    if speaker.role == "assistant":
        return REPLY_PARTS if is_reply else ()
    return REQUEST_PARTS


def _spoken(speaker: Message, found: list[Piece], is_reply: bool) -> Iterator[Message | Aside]:
    texts: list[str] = []
    calls: list[ToolCall] = []
    attachments: list[str | Image] = []
    for piece in found:
        if isinstance(piece, UnknownBlock) and is_reply:
            raise unjudgeable(piece.kind)
        # What the assistant wrote must never count as evidence for what it writes next.
        is_unknown_evidence = isinstance(piece, UnknownBlock) and (
            speaker.role != "assistant" or piece.kind.endswith(RESULT_SUFFIXES)
        )
        if isinstance(piece, ToolCall):
            calls.append(piece)
        elif isinstance(piece, StrayCall):
            if all(
                piece.call.text != call.text for call in calls
            ):  # frameworks keep a call in several fields
                calls.append(piece.call)
        elif isinstance(piece, Image):
            attachments.append(piece)
        elif isinstance(piece, Attached) or is_unknown_evidence:
            attachments.append(str(piece))
        else:
            texts.append(str(piece))
    if speaker.role != "assistant":
        yield from (Aside(REQUEST_PARTS, "unknown", call.text) for call in calls)
    notes = [text for text in texts if speaker.role == "user" and is_one_element(text)]
    if 0 < len(notes) < len(texts):
        yield from (replace(speaker, role=CLIENT_ROLE, text=note) for note in notes)
        texts = [text for text in texts if text not in notes]
    if found:
        yield replace(speaker, text="\n".join(texts), tool_calls=tuple(calls), attachments=tuple(attachments))
