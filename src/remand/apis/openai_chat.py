"""OpenAI's chat completions, which most other servers speak too."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

from remand.apis.base import ApiFormat, Block
from remand.apis.block_kinds import REASONING_KEYS
from remand.apis.content import StrayCall, rest_of
from remand.apis.conversation import refuse_media
from remand.apis.errors import UnreadableReply, unjudgeable
from remand.apis.json_tools import Json, find_nested, omit, pick, remove_items
from remand.apis.openai_chat_stream import ChatAccumulator
from remand.apis.streaming import StreamAccumulator, StreamedText
from remand.apis.tools import forced_tool
from remand.errors import CaseError
from remand.messages import ToolCall

_HEAD_KEYS = ("id", "object", "created", "model", "service_tier", "system_fingerprint")


class Chat(ApiFormat):
    """A block's raw form is a dict of the message's fields that hold it."""

    stream_id_keys = ("id", "created")

    def messages(self, request: Json) -> list[Any]:
        if request.get("audio") or set(request.get("modalities") or ()) - {"text"}:
            raise CaseError("a guard can judge only text and tool calls; ask for modalities=['text']")
        if not isinstance(request["messages"], list):
            raise CaseError("messages must be a list")
        return [{"content": None} | message for message in request["messages"]]

    def tools(self, request: Json) -> Any:
        return request.get("tools") or request.get("functions")

    def runs_tools(self, request: Json) -> bool:
        return request.get("web_search_options") is not None or super().runs_tools(request)

    def answer_tools(self, request: Json) -> Collection[str]:
        return forced_tool(request.get("tool_choice") or request.get("function_call"), self.tools(request))

    def can_stream_early(self, request: Json) -> bool:
        return request.get("n") in (None, 1)

    def retry_request(self, request: Json, rejected: str, objection: str) -> Json:
        return omit(super().retry_request(request, rejected, objection), "n")

    def with_reasoning(self, message: Any, reasoning: Sequence[Block]) -> Any:
        return _merge_fields([*(block.raw for block in reasoning), message])

    def choices(self, reply: Json) -> list[Json]:
        if not reply["choices"]:
            raise UnreadableReply("the reply has no choices")
        return [reply | {"choices": [choice]} for choice in reply["choices"]]

    def join_choices(self, choices: list[Json]) -> Json:
        if len(choices) == 1:
            return choices[0]
        shared_keys = [key for key in choices[0] if all(key in choice for choice in choices)]
        numbered = [choice["choices"][0] | {"index": index} for index, choice in enumerate(choices)]
        return pick(choices[0], shared_keys) | {"choices": numbered}

    def blocks(self, reply: Json) -> list[Block]:
        (choice,) = reply["choices"]
        message = choice.get("message") or {}
        refuse_media(message)
        blocks = self._content_blocks(message.get("content"))
        if refusal := message.get("refusal"):
            blocks.append(Block({"refusal": refusal}, refusal))
        for call in message.get("tool_calls") or ():
            blocks.append(Block({"tool_calls": [call]}, call=ToolCall.from_dict(call)))
        if call := message.get("function_call"):
            blocks.append(Block({"function_call": call}, call=ToolCall.from_dict(call)))
        known = {block.call.text for block in blocks if block.call}
        for key, value in omit(message, "content", "tool_calls", "function_call", *REASONING_KEYS).items():
            strays = [piece.call for piece in rest_of({key: value}) if isinstance(piece, StrayCall)]
            blocks += [Block({}, call=call) for call in strays if call.text not in known]
        for key in REASONING_KEYS:
            if reasoning := message.get(key):
                # Gateways in front of Claude hand on its signatures.
                blocks.append(Block({key: reasoning}, is_signed=any(find_nested(reasoning, "signature"))))
        return blocks

    def _content_blocks(self, content: Any) -> list[Block]:
        if not isinstance(content, list):
            return [] if content is None else [self.text_block(content)]
        # Some servers send a list, with reasoning among the pieces of one text.
        text = "".join(piece["text"] for piece in content if piece["type"] == "text")
        blocks: list[Block] = []
        for piece in content:
            if piece["type"] == "thinking":
                blocks.append(Block({"content": [piece]}))
            elif piece["type"] != "text":
                raise unjudgeable(piece["type"])
            elif all(block.is_reasoning for block in blocks):
                blocks.append(self.text_block(text))
        return blocks

    def text_block(self, text: str, like: Block | None = None) -> Block:
        return Block({"content": text}, text)

    def with_arguments(self, block: Block, arguments: Any) -> Any:
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        if not block.raw:
            raise unjudgeable("call in an unknown field")
        if "function_call" in block.raw:
            return {"function_call": block.raw["function_call"] | {"arguments": text}}
        (call,) = block.raw["tool_calls"]
        kind, key = ("custom", "input") if call.get("custom") else ("function", "arguments")
        return {"tool_calls": [call | {kind: call[kind] | {key: text}}]}

    def without_reasoning(self, reply: Json, reasoning: Sequence[Block]) -> Json:
        (choice,) = reply["choices"]
        message = dict(choice["message"])
        for block in reasoning:
            if "content" in block.raw:
                message["content"] = remove_items(message["content"], block.raw["content"])
            else:
                message = omit(message, *block.raw)
        return reply | {"choices": [choice | {"message": message}]}

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        message = _merge_fields([{"role": "assistant", "content": None}, *(block.raw for block in blocks)])
        finish_reason = reply["choices"][0].get("finish_reason")
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
        return pick(reply, (*_HEAD_KEYS, "usage")) | {"choices": [choice]}

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        return reply | {"choices": [reply["choices"][0] | {"finish_reason": "content_filter"}]}

    def empty_reply(self, request: Json) -> Json:
        wants_usage = not request.get("stream") or (request.get("stream_options") or {}).get("include_usage")
        return {
            "id": f"chatcmpl-{os.urandom(12).hex()}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request.get("model", ""),
            "choices": [{}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0} if wants_usage else None,
        }

    def accumulator(self) -> StreamAccumulator:
        return ChatAccumulator()

    def events(self, reply: Json) -> Iterator[Json | StreamedText]:
        head = pick(reply, _HEAD_KEYS) | {"object": "chat.completion.chunk"}
        for index, choice in enumerate(reply["choices"]):
            yield from _message_events(head, index, choice["message"])
            last = _chunk(head, index, {}, **omit(choice, "index", "message"))
            yield omit(reply, "choices", "usage") | last
        if reply.get("usage"):
            yield head | {"choices": [], "usage": reply["usage"]}


def _merge_fields(messages: Sequence[Json]) -> Json:
    """Parts of one message as the whole. Lists are joined, and text beside a list becomes a piece of it."""
    merged: Json = {}
    for message in messages:
        for key, value in message.items():
            earlier = merged.get(key)
            if earlier and (isinstance(earlier, list) or isinstance(value, list)):
                merged[key] = [*_as_pieces(earlier), *_as_pieces(value)]
            elif value is not None or key not in merged:
                merged[key] = value
    return merged


def _as_pieces(content: Any) -> list[Json]:
    if not content:
        return []
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _chunk(head: Json, index: int, delta: Json, **more: Any) -> Json:
    return head | {"choices": [{"index": index, "delta": delta, "finish_reason": None, **more}]}


def _message_events(head: Json, index: int, message: Json) -> Iterator[Json | StreamedText]:
    chunk = partial(_chunk, head, index)
    content = message.get("content")
    yield chunk({"role": "assistant", "content": None if content is None else ""})
    pieces = [{"type": "text", "text": content}] if isinstance(content, str) else content or []
    texts = [piece for piece in pieces if piece["type"] == "text"]
    for piece in pieces:
        if piece["type"] != "text":
            yield chunk({"content": [piece]})
        elif piece is texts[0]:
            yield StreamedText("".join(each["text"] for each in texts), lambda text: chunk({"content": text}))
    for key, value in omit(message, "role", "content", "tool_calls").items():
        if value:
            yield chunk({key: value})
    for number, call in enumerate(message.get("tool_calls") or ()):
        yield chunk({"tool_calls": [call | {"index": number}]})


CHAT = Chat()
