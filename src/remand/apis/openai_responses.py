"""OpenAI's Responses."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from remand.apis.base import ApiFormat, Block
from remand.apis.block_kinds import RESPONSES_CALLS, RESPONSES_NOTICES, RESPONSES_RESULTS
from remand.apis.content import call_results, passages, read_call
from remand.apis.conversation import system_message
from remand.apis.errors import UnreadableReply, unjudgeable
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
from remand.errors import CaseError

_ECHOED_KEYS = (
    *("model", "instructions", "metadata", "parallel_tool_calls", "temperature", "tool_choice", "tools"),
    *("top_p", "background", "conversation", "max_output_tokens", "max_tool_calls", "previous_response_id"),
    *("prompt", "prompt_cache_key", "reasoning", "service_tier", "store", "text", "truncation", "user"),
)
_HEAD_KEYS = ("id", "object", "created_at", *_ECHOED_KEYS)
_ENDING_KEYS = ("status", "error", "incomplete_details", "completed_at", "usage", "tool_usage")
_FINAL_STATUSES = ("completed", "incomplete", "failed")

_KINDS_WITH_SIDE_EFFECTS = ("mcp_call", "shell_call_output", "program_output")
_REASONING_PARTS = {"summary_text": "summary", "reasoning_text": "content"}
_REASONING_KEYS = tuple(_REASONING_PARTS.values())

# The calls whose arguments are streamed: the field that holds them, and the prefix of their events.
_STREAMED_ARGUMENTS = {
    "function_call": ("arguments", "response.function_call_arguments"),
    "custom_tool_call": ("input", "response.custom_tool_call_input"),
}


class Responses(ApiFormat):
    conversation_keys = ("instructions", "prompt", "input")
    echoed_keys = (*_ECHOED_KEYS, "safety_identifier")
    sequence_key = "sequence_number"
    _stored: Sequence[Json] = ()

    def following(self, stored: Sequence[Json]) -> Responses:
        """The format for one request, which is read as if these stored items came before its own."""
        adapted = copy.copy(self)
        adapted._stored = stored
        return adapted

    def messages(self, request: Json) -> list[Any]:
        if request.get("background"):
            raise CaseError("a background response is fetched later, past the guard; leave `background` out")
        if any(tool["type"] == "image_generation" for tool in request.get("tools") or ()):
            raise CaseError("a guard can judge only text and tool calls; leave the image_generation tool out")
        variables = (request.get("prompt") or {}).get("variables") or {}
        prompt = {"role": "user", "content": list(variables.values())}
        return [system_message(request.get("instructions")), prompt, *self._stored, *input_items(request)]

    def tools(self, request: Json) -> Any:
        """Codex gives its tools in an item of the input."""
        added = [item["tools"] for item in input_items(request) if item.get("type") == "additional_tools"]
        return [tool for tools in (request.get("tools") or (), *added) for tool in tools] or None

    def keeps_conversation(self, request: Json) -> bool:
        return bool(request.get("previous_response_id") or request.get("conversation"))

    def has_whole_history(self, request: Json) -> bool:
        kinds = {item.get("type") for item in input_items(request)}
        return kinds.isdisjoint(("item_reference", "compaction")) and super().has_whole_history(request)

    def other_fields(self, request: Json) -> Json:
        return super().other_fields(request) | {"prompt": omit(request.get("prompt") or {}, "variables")}

    def input_text(self, text: str) -> Json:
        return {"type": "input_text", "text": text}

    def retry_request(self, request: Json, rejected: str, objection: str) -> Json:
        earlier = [*input_items(request), self.text_message("assistant", rejected)]
        if request.get("conversation"):  # a stored conversation already holds these
            earlier = []
        return request | {"input": [*earlier, self.text_message("user", objection)]}

    def blocks(self, reply: Json) -> list[Block]:
        return [block for item in reply["output"] for block in read_item(item)]

    def text_block(self, text: str, like: Block | None = None) -> Block:
        item = (
            like.raw
            if like
            else {"id": f"msg_{os.urandom(12).hex()}", "type": "message", "role": "assistant"}
        )
        content = [{"type": "output_text", "text": text, "annotations": []}]
        return Block(item | {"status": "completed", "content": content}, text)

    def with_arguments(self, block: Block, arguments: Any) -> Any:
        key = "input" if "input" in block.raw else "arguments"
        return block.raw | {key: arguments_text(arguments)}

    def without_reasoning(self, reply: Json, reasoning: Sequence[Block]) -> Json:
        """The API wants a reasoning item back with what followed it, so only its readable parts go."""
        unwanted = [block.raw for block in reasoning]
        output = []
        for item in reply["output"]:
            if item["type"] == "reasoning":
                item = item | {
                    key: remove_items(item[key], unwanted) for key in _REASONING_KEYS if item.get(key)
                }
            output.append(item)
        return reply | {"output": output}

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        output: list[Json] = []
        for item in (block.raw for block in blocks):
            if key := _REASONING_PARTS.get(item["type"]):  # it belongs to the reasoning item before it
                output[-1] = output[-1] | {key: [*output[-1].get(key, ()), item]}
                continue
            continues_message = item["type"] == "message" and output and _is_same_item(item, output[-1])
            if continues_message:
                item = item | {"content": [*output.pop()["content"], *item["content"]]}
            output.append(item)
        return pick(reply, (*_HEAD_KEYS, *_ENDING_KEYS)) | {"output": output}

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        # Agent frameworks throw away a response that is "incomplete", and Codex asks for it six times.
        details = {"reason": "content_filter"}
        return reply | {"status": "completed", "incomplete_details": details, "error": None}

    def empty_reply(self, request: Json) -> Json:
        head = {"id": f"resp_{os.urandom(12).hex()}", "object": "response", "created_at": int(time.time())}
        defaults = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        return head | defaults | pick(request, ["model"]) | {"output": []}

    def accumulator(self) -> StreamAccumulator:
        return _ResponseAccumulator()

    def events(self, reply: Json) -> Iterator[Json | StreamedText]:
        begun = pick(reply, _HEAD_KEYS) | {"status": "in_progress", "output": []}
        yield {"type": "response.created", "response": begun}
        yield {"type": "response.in_progress", "response": begun}
        for index, item in enumerate(reply["output"]):
            yield from _ItemEvents(index, item).events()
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        if reply.get("status") in _FINAL_STATUSES:
            yield {"type": f"response.{reply['status']}", "response": reply}


def input_items(request: Json) -> list[Json]:
    given = request.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else list(map(as_plain, given))


def _is_same_item(item: Json, other: Json) -> bool:
    return "id" in item and item["id"] == other.get("id")


def read_item(item: Json) -> list[Block]:
    kind = item["type"]
    if kind == "message":
        head = pick(item, ("id", "type", "role", "status", "phase"))
        return [_message_block(head, content) for content in item["content"]]
    if kind == "reasoning":
        encrypted: Json = pick(item, ("id", "type", "encrypted_content")) | {"summary": []}
        readable = [part for key in _REASONING_KEYS for part in item.get(key) or () if part.get("text")]
        return [Block(encrypted), *map(Block, readable)]
    if kind in RESPONSES_NOTICES:
        return [Block(item, evidence=())]
    if kind in RESPONSES_CALLS or kind in RESPONSES_RESULTS:
        call = read_call(item) if kind in RESPONSES_CALLS else None
        results = passages(call_results(item))
        return [Block(item, call=call, evidence=results, has_side_effects=kind in _KINDS_WITH_SIDE_EFFECTS)]
    raise unjudgeable(kind)


def _message_block(head: Json, content: Json) -> Block:
    if content["type"] not in ("output_text", "refusal"):
        raise unjudgeable(content["type"])
    key = _text_key(content)
    return Block(head | {"content": [_bare_content(content, content[key])]}, content[key])


def _text_key(content: Json) -> str:
    return "refusal" if content["type"] == "refusal" else "text"


def _bare_content(content: Json, text: str) -> Json:
    """A message's content with this text, and without citations or log probabilities."""
    if content["type"] == "refusal":
        return {"type": "refusal", "refusal": text}
    return {"type": content["type"], "text": text, "annotations": []}


class _ItemEvents:
    """The events of one output item, up to the one that says that it is done."""

    def __init__(self, index: int, item: Json) -> None:
        self.index = index
        self.item = item

    def events(self) -> Iterator[Json | StreamedText]:
        kind = self.item["type"]
        if kind == "message":
            yield self._added(status="in_progress", content=[])
            for number, content in enumerate(self.item["content"]):
                yield from self._content_events(number, content)
        elif kind == "reasoning":
            yield self._added(summary=[])
            yield from self._reasoning_events()
        elif kind in _STREAMED_ARGUMENTS:
            key, prefix = _STREAMED_ARGUMENTS[kind]
            yield self._added(**{key: ""})
            yield self._delta(prefix, {}, self.item[key])
            yield self._event(f"{prefix}.done", **pick(self.item, (key, "name")))
        else:
            yield self._added()

    def _content_events(self, number: int, content: Json) -> Iterator[Json | StreamedText]:
        prefix, key = f"response.{content['type']}", _text_key(content)
        place = {"content_index": number}
        yield self._event("response.content_part.added", **place, part=_bare_content(content, ""))
        yield StreamedText(content[key], partial(self._delta, prefix, place | {"logprobs": []}))
        for count, annotation in enumerate(content.get("annotations") or ()):
            yield self._event(
                f"{prefix}.annotation.added", **place, annotation_index=count, annotation=annotation
            )
        logprobs = content.get("logprobs") or []
        yield self._event(f"{prefix}.done", **place, **{key: content[key]}, logprobs=logprobs)
        yield self._event("response.content_part.done", **place, part=content)

    def _reasoning_events(self) -> Iterator[Json]:
        for number, part in enumerate(self.item.get("summary") or ()):
            prefix, place = "response.reasoning_summary", {"summary_index": number}
            yield self._event(f"{prefix}_part.added", **place, part=part | {"text": ""})
            yield self._delta(f"{prefix}_text", place, part["text"])
            yield self._event(f"{prefix}_text.done", **place, text=part["text"])
            yield self._event(f"{prefix}_part.done", **place, part=part)
        for number, part in enumerate(self.item.get("content") or ()):
            prefix, place = "response.reasoning_text", {"content_index": number}
            yield self._delta(prefix, place, part["text"])
            yield self._event(f"{prefix}.done", **place, text=part["text"])

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": kind, "item_id": self.item.get("id"), "output_index": self.index, **fields}

    def _added(self, **emptied: Any) -> Json:
        return {"type": "response.output_item.added", "output_index": self.index, "item": self.item | emptied}

    def _delta(self, prefix: str, place: Json, text: str) -> Json:
        return self._event(f"{prefix}.delta", **place, delta=text)


class _ResponseAccumulator(StreamAccumulator):
    def __init__(self) -> None:
        self.response: Json = {}
        self.items: dict[int, Json] = {}

    def add(self, event: Json) -> TextDelta | None:
        kind, index = event["type"], event.get("output_index", 0)
        if kind == "error":
            raise UnreadableReply(f"the stream ended with an error: {pick(event, ('code', 'message'))}")
        if "response" in event:
            status = kind.removeprefix("response.")
            self.response = event["response"] | ({"status": status} if status in _FINAL_STATUSES else {})
        elif kind in ("response.output_item.added", "response.output_item.done") and event.get("item"):
            self.items[index] = snapshot(event["item"])
        elif kind == "response.output_text.delta":
            return self._add_text(index, event)
        return None

    def _add_text(self, index: int, event: Json) -> TextDelta:
        item = self.items.setdefault(
            index, {"id": event.get("item_id"), "type": "message", "role": "assistant"}
        )
        content = item["content"] = item.get("content") or []
        number = event.get("content_index", 0)
        if number == len(content):
            content.append({"type": "output_text", "annotations": []})
        append_text(content[number], "text", event["delta"])
        return TextDelta((index, number), event["delta"])

    def reply(self) -> Json:
        if self.response.get("status") in _FINAL_STATUSES and self.response.get("output"):
            return self.response
        return self.response | {"output": snapshot(list(self.items.values()))}


RESPONSES = Responses()
