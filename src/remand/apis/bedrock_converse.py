"""Bedrock's Converse, which is also the `messages-v1` body of Nova's InvokeModel."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from remand.apis.base import ApiFormat, Block
from remand.apis.content import passages, read_call
from remand.apis.conversation import system_message
from remand.apis.errors import unjudgeable
from remand.apis.json_tools import Json, find_nested, omit, omit_nested, pick, remove_items
from remand.apis.streaming import (
    StreamAccumulator,
    StreamedText,
    TextDelta,
    append_text,
    arguments_text,
    snapshot,
)
from remand.apis.tools import forced_tool

_METADATA_KEYS = ("ResponseMetadata", "usage", "metrics", "performanceConfig", "serviceTier")
_STOP_KEYS = ("stopReason", "additionalModelResponseFields")


def without_masked_text(traced: Json) -> Json:
    """A Bedrock guardrail's trace repeats the text that the guardrail masked or blocked."""
    return dict(omit_nested(traced, "modelOutput", "match"))


class Converse(ApiFormat):
    conversation_keys: tuple[str, ...] = ("system", "promptVariables", "messages")
    usage_keys: tuple[str, ...] = ("usage", "metrics")

    def messages(self, request: Json) -> list[Any]:
        variables = {"role": "user", "content": list(request.get("promptVariables", {}).values())}
        return [system_message(request.get("system")), variables, *request.get("messages", ())]

    def other_fields(self, request: Json) -> Json:
        return super().other_fields(request) | {"tool_choice": omit(request.get("toolConfig") or {}, "tools")}

    def tools(self, request: Json) -> Any:
        return request.get("toolConfig")

    def answer_tools(self, request: Json) -> Collection[str]:
        config = request.get("toolConfig") or {}
        return forced_tool(config.get("toolChoice"), config)

    def metadata(self, request: Json) -> Mapping[str, Any]:
        return request.get("requestMetadata") or {}

    def input_text(self, text: str) -> Json:
        return {"text": text}

    def text_message(self, role: str, text: str) -> Json:
        return {"role": role, "content": [{"text": text}]}

    def blocks(self, reply: Json) -> list[Block]:
        return [read_block(block) for block in reply["output"]["message"]["content"]]

    def text_block(self, text: str, like: Block | None = None) -> Block:
        return Block({"text": text}, text)

    def with_arguments(self, block: Block, arguments: Any) -> Any:
        return {"toolUse": block.raw["toolUse"] | {"input": arguments}}

    def without_reasoning(self, reply: Json, reasoning: Sequence[Block]) -> Json:
        message = reply["output"]["message"]
        content = remove_items(message["content"], [block.raw for block in reasoning])
        return reply | {"output": {"message": message | {"content": content}}}

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        message = {"role": "assistant", "content": [block.raw for block in blocks]}
        return pick(reply, (*_METADATA_KEYS, "stopReason")) | {"output": {"message": message}}

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        # The API refuses a history that has an empty text block.
        message = reply["output"]["message"]
        content = [block for block in message["content"] if "text" not in block or block["text"].strip()]
        return reply | {
            "output": {"message": message | {"content": content}},
            "stopReason": "content_filtered",
        }

    def for_caller(self, reply: Json, request: Json) -> Json:
        return reply | without_masked_text(pick(reply, ["trace"]))

    def empty_reply(self, request: Json) -> Json:
        return {
            "output": {"message": {"content": []}},
            "usage": {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0},
            "metrics": {"latencyMs": 0},
        }

    def accumulator(self) -> StreamAccumulator:
        return _ConverseAccumulator()

    def events(self, reply: Json) -> Iterator[Json | StreamedText]:
        yield {"messageStart": {"role": "assistant"}}
        for index, block in enumerate(reply["output"]["message"]["content"]):
            yield from _block_events(index, block)
            yield {"contentBlockStop": {"contentBlockIndex": index}}
        if "stopReason" in reply:
            yield {"messageStop": pick(reply, _STOP_KEYS)}
        if metadata := omit(reply, "output", *_STOP_KEYS):
            yield {"metadata": metadata}


def read_block(block: Json) -> Block:
    ((kind, value),) = block.items()
    match kind:
        case "text":
            return Block(block, value)
        case "citationsContent":
            return _cited_block(block, value)
        case "toolUse":
            return Block(block, call=read_call(value))
        case "toolResult" | "searchResult":
            return Block(block, evidence=passages(block))
        case "reasoningContent":
            return Block(block, is_signed="redactedContent" in value or any(find_nested(value, "signature")))
    raise unjudgeable(kind)


def _cited_block(block: Json, cited: Json) -> Block:
    citations = cited.get("citations") or ()
    quotes = [quote for citation in citations for quote in passages(citation.get("sourceContent"))]
    if not cited.get("content"):  # Nova gives its citations a block of their own, after the text
        return Block(block, evidence=quotes)
    text = "".join(piece["text"] for piece in cited["content"])
    return Block({"text": text}, text, evidence=quotes)


def _block_events(index: int, block: Json) -> Iterator[Json | StreamedText]:
    def start(kind: str, value: Json) -> Json:
        return {"contentBlockStart": {"start": {kind: value}, "contentBlockIndex": index}}

    def delta(kind: str, value: Any) -> Json:
        return {"contentBlockDelta": {"delta": {kind: value}, "contentBlockIndex": index}}

    ((kind, value),) = block.items()
    if kind == "toolUse":
        yield start(kind, omit(value, "input"))
        yield delta(kind, {"input": arguments_text(value.get("input", {}))})
    elif kind == "toolResult":
        yield start(kind, omit(value, "content"))
        yield delta(kind, value.get("content", []))
    elif kind == "reasoningContent":
        for key, piece in value.get("reasoningText", value).items():
            yield delta(kind, {key: piece})
    else:
        if (text := read_block(block).text) is not None:
            yield StreamedText(text, partial(delta, "text"))
        if kind == "citationsContent":
            for citation in value.get("citations") or ():
                yield delta("citation", citation)


class _ConverseAccumulator(StreamAccumulator):
    def __init__(self) -> None:
        self.ending: Json = {}
        self.blocks: list[Json] = []
        self.blocks_by_index: dict[int, Json] = {}

    def add(self, event: Json) -> TextDelta | None:
        ending = event.get("messageStop", {}) | event.get("metadata", {})
        self.ending |= omit(ending, "p")  # "p" is padding
        if started := event.get("contentBlockStart"):
            if started.get("start"):
                self._begin(started.get("contentBlockIndex", 0), snapshot(started["start"]))
        elif added := event.get("contentBlockDelta"):
            return self._add_delta(added.get("contentBlockIndex", 0), added["delta"])
        return None

    def _begin(self, index: int, block: Json) -> None:
        self.blocks.append(block)
        self.blocks_by_index[index] = block

    def _block_at(self, index: int, kind: str) -> Json:
        if index not in self.blocks_by_index:
            last = self.blocks[-1] if self.blocks else {}
            # Nova's InvokeModel gives every piece of one block a number of its own.
            if kind in ("text", "toolUse") and kind in last and "citations" not in last:
                self.blocks_by_index[index] = last
            else:
                self._begin(index, {})
        return self.blocks_by_index[index]

    def _add_delta(self, index: int, delta: Json) -> TextDelta | None:
        ((kind, value),) = delta.items()
        block = self._block_at(index, kind)
        match kind:
            case "text":
                append_text(block, "text", value)
                return TextDelta(id(block), value)
            case "citation":
                block.setdefault("citations", []).append(value)
            case "toolUse":
                append_text(block["toolUse"], "input", value["input"])
            case "toolResult":
                block["toolResult"].setdefault("content", []).extend(value)
            case "reasoningContent":
                _add_reasoning(block, value)
            case _:
                raise unjudgeable(kind)
        return None

    def reply(self) -> Json:
        content = [_with_citations(block) for block in snapshot(self.blocks)]
        return self.ending | {"output": {"message": {"role": "assistant", "content": content}}}


def _add_reasoning(block: Json, delta: Json) -> None:
    reasoning = block.setdefault("reasoningContent", {})
    for key, piece in delta.items():
        if key != "redactedContent":
            append_text(reasoning.setdefault("reasoningText", {"text": ""}), key, piece)
        elif key in reasoning:
            reasoning[key] += piece
        else:
            reasoning[key] = piece


def _with_citations(block: Json) -> Json:
    if "citations" not in block:
        return block
    content = {"content": [{"text": block["text"]}]} if "text" in block else {}
    return {"citationsContent": content | {"citations": block["citations"]}}


CONVERSE = Converse()
