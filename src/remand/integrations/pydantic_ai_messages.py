"""Pydantic AI's messages as an API format.

A request has `instructions`, `messages` and `tool_choice`. A reply has the `response` and its `usage`.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    NativeToolCallPart,
    RetryPromptPart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import (
    CodeExecutionTool,
    FileSearchTool,
    WebFetchTool,
    WebSearchTool,
    XSearchTool,
)

from remand.apis.base import ApiFormat, Block, Json
from remand.apis.conversation import system_message
from remand.apis.errors import unjudgeable
from remand.apis.files import rewrite_file
from remand.apis.json_tools import map_texts, remove_items
from remand.apis.rewriting import rewrite_arguments
from remand.apis.tools import forced_tool
from remand.messages import ToolCall
from remand.values import items

# The vendors' own tools that change nothing outside the reply.
_READ_ONLY_TOOLS = [
    tool.kind for tool in (WebSearchTool, WebFetchTool, XSearchTool, FileSearchTool, CodeExecutionTool)
]
# The providers that serve Claude, whose signature on its reasoning covers the turns before it.
_SIGNING_PROVIDERS = ("anthropic", "bedrock", "openrouter")

Change = Callable[[str], str]


def as_reply(response: ModelResponse) -> Json:
    return {"response": response, "usage": response.usage}


class PydanticAiMessages(ApiFormat):
    conversation_keys = ("instructions", "messages")

    def __init__(self, parameters: ModelRequestParameters) -> None:
        self.parameters = parameters

    def messages(self, request: Json) -> list[Any]:
        instructions = [part.content for part in request.get("instructions") or ()]
        conversation = [read for message in request["messages"] for read in _as_dicts(message)]
        return [system_message(instructions), *conversation]

    def tools(self, request: Json) -> Any:
        return [
            {"name": tool.name, "description": tool.description} for tool in self.parameters.function_tools
        ]

    def answer_tools(self, request: Json) -> Collection[str]:
        forced = forced_tool(request["tool_choice"], self.tools(request))
        return [*forced, *(tool.name for tool in self.parameters.output_tools)]

    def rewrite(self, request: Json, change: Change) -> Json:
        messages = [_rewrite_message(message, change) for message in request["messages"]]
        return request | {"instructions": map_texts(request["instructions"], change), "messages": messages}

    def retry_request(self, request: Json, rejected: str, objection: str) -> Json:
        added = [ModelResponse([TextPart(rejected)]), ModelRequest([UserPromptPart(objection)])]
        return request | {"messages": [*request["messages"], *added]}

    def with_reasoning(self, message: Any, reasoning: Sequence[Block]) -> Any:
        return replace(message, parts=[*(block.raw for block in reasoning), *message.parts])

    def blocks(self, reply: Json) -> list[Block]:
        return [self._read_part(part) for part in reply["response"].parts]

    def _read_part(self, part: Any) -> Block:
        if isinstance(part, TextPart):
            return self.text_block(part.content)
        if isinstance(part, BaseToolCallPart):
            has_side_effects = isinstance(part, NativeToolCallPart) and part.tool_name not in _READ_ONLY_TOOLS
            return Block(part, call=_tool_call(part), has_side_effects=has_side_effects)
        if isinstance(part, BaseToolReturnPart):
            return Block(part, evidence=[part.model_response_str()])
        if isinstance(part, ThinkingPart):
            return Block(part, is_signed=bool(part.signature) and part.provider_name in _SIGNING_PROVIDERS)
        if part.part_kind == "compaction":
            return Block(part, evidence=())
        raise unjudgeable(part.part_kind)

    def text_block(self, text: str, like: Block | None = None) -> Block:
        return Block(TextPart(text), text)

    def with_arguments(self, block: Block, arguments: Any) -> Any:
        return replace(block.raw, args=arguments)

    def without_reasoning(self, reply: Json, reasoning: Sequence[Block]) -> Json:
        parts = remove_items(reply["response"].parts, [block.raw for block in reasoning])
        return as_reply(replace(reply["response"], parts=parts))

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        parts = [block.raw for block in blocks]
        return as_reply(replace(reply["response"], parts=parts, provider_details=None, failed_attempts=None))

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        response = reply["response"]
        if self.parameters.output_tools and not self.parameters.allow_text_output:
            response = replace(response, parts=self._as_answer(response.text or ""))
        filtered = replace(
            response, finish_reason="content_filter", provider_response_id=None, state="complete"
        )
        return as_reply(filtered)

    def _as_answer(self, text: str) -> list[ToolCallPart]:
        """A fallback as the output tool's call. With no part, the agent raises `ContentFilterError`."""
        tool = self.parameters.output_tools[0]
        try:
            answer = json.loads(text)
        except ValueError:
            return []
        if tool.outer_typed_dict_key:
            answer = {tool.outer_typed_dict_key: answer}
        return [ToolCallPart(tool.name, json.dumps(answer))]

    def empty_reply(self, request: Json) -> Json:
        return as_reply(ModelResponse([]))


def _as_dicts(message: ModelMessage) -> Iterator[Json]:
    for part in message.parts:
        if isinstance(part, SystemPromptPart):
            yield system_message(part.content)
        elif isinstance(part, UserPromptPart):
            yield {"role": "user", "content": [_content_block(item) for item in items(part.content)]}
        elif isinstance(part, BaseToolReturnPart):
            content = [part.model_response_str(), *map(_content_block, part.files)]
            yield _tool_result(part, content, is_error=part.outcome != "success")
        elif isinstance(part, RetryPromptPart) and part.tool_name:
            yield _tool_result(part, part.model_response(), is_error=True)
        elif isinstance(part, TextPart):
            yield {"role": "assistant", "content": part.content}
        elif isinstance(part, BaseToolCallPart):
            yield {"role": "assistant", "tool_calls": [_tool_call(part)]}


def _tool_call(part: BaseToolCallPart) -> ToolCall:
    return ToolCall(part.tool_name, part.args or {}, part.tool_call_id)


def _tool_result(part: BaseToolReturnPart | RetryPromptPart, content: Any, *, is_error: bool) -> Json:
    return {
        "role": "tool",
        "content": content,
        "is_error": is_error,
        "tool_call_id": part.tool_call_id,
        "name": part.tool_name,
    }


def _content_block(item: Any) -> Any:
    if isinstance(item, BinaryContent):
        return {"type": "file", "data": item.data, "media_type": item.media_type}
    if isinstance(text := getattr(item, "content", item), str):
        return text
    return {} if item.kind == "cache-point" else {"type": "file"}


def _rewrite_message(message: ModelMessage, change: Change) -> ModelMessage:
    rewritten = ((part, _rewrite_part(part, change)) for part in message.parts)
    # The vendor refuses reasoning that was edited, but does without it.
    parts = [new for old, new in rewritten if new is old or not isinstance(old, ThinkingPart)]
    if isinstance(message, ModelRequest):
        return replace(message, parts=parts, instructions=map_texts(message.instructions, change))
    return replace(message, parts=parts)


def _rewrite_part(part: Any, change: Change) -> Any:
    """Results and arguments are changed as the text that the model and the judge get of them."""
    if isinstance(part, BaseToolCallPart):
        return replace(part, args=rewrite_arguments(part.args, change))
    if isinstance(part, BaseToolReturnPart):
        text, files = part.model_response_str(), _rewrite_items(part.files, change)
        if change(text) == text and files == part.files:
            return part
        return replace(part, content=[change(text), *files] if files else change(text))
    if isinstance(part, RetryPromptPart):
        text = part.model_response()
        return part if change(text) == text else replace(part, content=change(text))
    if isinstance(part, UserPromptPart) and not isinstance(part.content, str):
        return replace(part, content=_rewrite_items(part.content, change))
    return map_texts(part, change)


def _rewrite_items(content: Sequence[Any], change: Change) -> list[Any]:
    rewritten = []
    for item in content:
        if isinstance(item, BinaryContent):
            data = rewrite_file(item.data, change)
            rewritten.append(item if data is item.data else BinaryContent(data, media_type=item.media_type))
        else:
            rewritten.append(map_texts(item, change))
    return rewritten
