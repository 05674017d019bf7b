"""Anthropic's Messages."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from remand.apis.base import ApiFormat, Block
from remand.apis.block_kinds import ANTHROPIC_CALLS, ANTHROPIC_NOTICES, ANTHROPIC_REASONING, ANTHROPIC_RESULTS
from remand.apis.content import passages, read_call
from remand.apis.conversation import system_message
from remand.apis.errors import unjudgeable
from remand.apis.json_tools import Json, omit, pick, remove_items
from remand.apis.streaming import (
    StreamAccumulator,
    StreamedText,
    TextDelta,
    append_text,
    arguments_text,
    snapshot,
)
from remand.apis.tools import as_plain

CLAUDE_CODE = "claude-cli/"  # how its User-Agent begins

_HEAD_KEYS = ("id", "type", "role", "model", "usage")
_STOP_KEYS = ("stop_reason", "stop_sequence", "container")
# With resumption, a block that the reply's end cut off stands apart, so that no client runs half a call.
_CUT_OFF, _INCOMPLETE = "incomplete_content", "incomplete_"


class Messages(ApiFormat):
    _filtered_stop = "refusal"

    def for_client(self, user_agent: str) -> ApiFormat:
        """On a `refusal`, Claude Code hides the text, asks again and says that Anthropic refused."""
        if not user_agent.startswith(CLAUDE_CODE):
            return self
        adapted = copy.copy(self)
        adapted._filtered_stop = "end_turn"
        return adapted

    def messages(self, request: Json) -> list[Any]:
        return [system_message(request.get("system")), *request["messages"]]

    def runs_tools(self, request: Json) -> bool:
        return bool(request.get("mcp_servers")) or super().runs_tools(request)

    def has_whole_history(self, request: Json) -> bool:
        contents = (message["content"] for message in request["messages"] if message["role"] == "assistant")
        blocks = (as_plain(block) for content in contents if isinstance(content, list) for block in content)
        return all(block.get("type") != "compaction" for block in blocks)

    def blocks(self, reply: Json) -> list[Block]:
        return [read_block(block) for block in (*reply["content"], *(reply.get(_CUT_OFF) or ()))]

    def text_block(self, text: str, like: Block | None = None) -> Block:
        return Block({"type": like.raw["type"] if like else "text", "text": text}, text)

    def with_arguments(self, block: Block, arguments: Any) -> Any:
        cut_off = "partial_json" in block.raw
        return block.raw | ({"partial_json": arguments_text(arguments)} if cut_off else {"input": arguments})

    def without_reasoning(self, reply: Json, reasoning: Sequence[Block]) -> Json:
        unwanted = [block.raw for block in reasoning]
        keys = [key for key in ("content", _CUT_OFF) if reply.get(key)]
        return reply | {key: remove_items(reply[key], unwanted) for key in keys}

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        cut_off = [block.raw for block in blocks if block.raw["type"].startswith(_INCOMPLETE)]
        content = {"content": remove_items([block.raw for block in blocks], cut_off)}
        return pick(reply, (*_HEAD_KEYS, *_STOP_KEYS)) | content | ({_CUT_OFF: cut_off} if cut_off else {})

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        # The API refuses a history that has an empty text block.
        content = [block for block in reply["content"] if "text" not in block or block["text"].strip()]
        return reply | {"content": content, "stop_reason": self._filtered_stop, "stop_sequence": None}

    def empty_reply(self, request: Json) -> Json:
        return {
            "id": f"msg_{os.urandom(12).hex()}",
            "type": "message",
            "role": "assistant",
            "model": request.get("model", ""),
            "content": [],
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    def accumulator(self) -> StreamAccumulator:
        return _MessageAccumulator()

    def events(self, reply: Json) -> Iterator[Json | StreamedText]:
        begun: Json = pick(reply, _HEAD_KEYS) | {"content": [], "stop_reason": None, "stop_sequence": None}
        yield {"type": "message_start", "message": begun}
        for index, block in enumerate(reply["content"]):
            yield from _block_events(index, block)
            yield {"type": "content_block_stop", "index": index}
        for index, block in enumerate(reply.get(_CUT_OFF) or (), len(reply["content"])):
            yield from _block_events(index, _as_begun(block))
            yield {"type": "content_block_stop", "index": index, "incomplete": True}
        if reply.get("stop_reason"):  # a stream that was cut off stays so
            stop_keys = (*_STOP_KEYS, "stop_details")
            others = omit(reply, *_HEAD_KEYS, *stop_keys, "content", _CUT_OFF)
            yield others | {"type": "message_delta", "delta": pick(reply, stop_keys)} | pick(reply, ["usage"])
            yield {"type": "message_stop"}


def read_block(block: Json) -> Block:
    kind = block["type"].removeprefix(_INCOMPLETE)
    if kind == "text":
        quotes = [citation.get("cited_text") for citation in block.get("citations") or ()]
        return Block(pick(block, ("type", "text")), block["text"], evidence=list(filter(None, quotes)))
    if kind in ANTHROPIC_CALLS:
        return Block(block, call=read_call(_as_begun(block)), has_side_effects=kind == "mcp_tool_use")
    if kind in ANTHROPIC_RESULTS:
        return Block(block, evidence=passages(block))
    if kind in ANTHROPIC_NOTICES:
        return Block(block, evidence=())
    if kind in ANTHROPIC_REASONING:
        return Block(block, is_signed=True)
    raise unjudgeable(kind)


def _as_cut_off(block: Json) -> Json:
    """A stream's block as an item of `incomplete_content`."""
    item = omit(block, "signature") | {"type": _INCOMPLETE + block["type"]}
    if block["type"] not in ANTHROPIC_CALLS:
        return item
    arguments = block["input"] if isinstance(block["input"], str) else ""
    return omit(item, "id", "input") | {"tool_use_id": block["id"], "partial_json": arguments}


def _as_begun(block: Json) -> Json:
    """The reverse of `_as_cut_off`. Any other block stays as it is."""
    begun = block | {"type": block["type"].removeprefix(_INCOMPLETE)}
    if "partial_json" not in block:
        return begun
    call = {"id": block["tool_use_id"], "input": block["partial_json"]}
    return omit(begun, "tool_use_id", "partial_json") | call


def _block_events(index: int, block: Json) -> Iterator[Json | StreamedText]:
    def start(**emptied: object) -> Json:
        begun = omit(block, "citations") | emptied
        return {"type": "content_block_start", "index": index, "content_block": begun}

    def delta(kind: str, key: str, value: object) -> Json:
        return {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: value}}

    if block["type"] == "text":
        yield start(text="")
        yield StreamedText(block["text"], partial(delta, "text_delta", "text"))
        for citation in block.get("citations") or ():
            yield delta("citations_delta", "citation", citation)
    elif block["type"] == "thinking":
        yield start(thinking="", signature="")
        for key in ("thinking", "signature"):
            if block.get(key):
                yield delta(f"{key}_delta", key, block[key])
    elif block["type"] in ANTHROPIC_CALLS:
        yield start(input={})
        yield delta("input_json_delta", "partial_json", arguments_text(block["input"]))
    else:
        yield start()


class _MessageAccumulator(StreamAccumulator):
    def __init__(self) -> None:
        self.message: Json = {}
        self.blocks: dict[int, Json] = {}
        self.cut_off: Json | None = None

    def add(self, event: Json) -> TextDelta | None:
        index = event.get("index", 0)
        match event.get("type"):
            case "message_start":
                self.message = event["message"]
                self.blocks = dict(enumerate(snapshot(self.message.get("content") or [])))
            case "content_block_start":
                self.cut_off = None  # a fallback model has taken over
                block = self.blocks[index] = snapshot(event["content_block"])
                if block["type"] == "text":
                    return TextDelta(index, block.get("text", ""))
            case "content_block_delta":
                return self._add_delta(index, event["delta"])
            case "content_block_stop" if event.get("incomplete"):
                self.cut_off = snapshot(self.blocks.pop(index))
            case "message_delta":
                counts = {
                    key: count for key, count in (event.get("usage") or {}).items() if count is not None
                }
                usage = self.message.get("usage", {}) | counts
                self.message = self.message | omit(event, "type", "delta") | event["delta"] | {"usage": usage}
        return None

    def _add_delta(self, index: int, delta: Json) -> TextDelta | None:
        block = self.blocks.setdefault(index, {"type": "text"})
        if delta["type"] == "citations_delta":
            block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
        elif delta["type"] == "input_json_delta":
            if delta["partial_json"]:
                append_text(block, "input", delta["partial_json"])
        else:
            for key, value in omit(delta, "type").items():
                if isinstance(value, str):
                    append_text(block, key, value)
        if delta["type"] == "text_delta" and block["type"] == "text":
            return TextDelta(index, delta["text"])
        return None

    def reply(self) -> Json:
        reply = self.message | {"content": snapshot(list(self.blocks.values()))}
        if self.cut_off and self.cut_off["type"] in ("text", "thinking", *ANTHROPIC_CALLS):
            reply[_CUT_OFF] = [_as_cut_off(self.cut_off)]
        return reply


MESSAGES = Messages()
