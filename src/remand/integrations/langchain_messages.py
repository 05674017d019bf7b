"""LangChain's messages as an API format.

A request has `system`, `messages`, `tools` and `tool_choice`. A reply has the `message` and its `usage`.
An agent's reply also has the `structured` answer, and the `results` that it adds for that answer's call.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import TypeAdapter

from remand.apis import anthropic_messages, bedrock_converse, block_kinds, openai_responses
from remand.apis.base import ApiFormat, Block, Json
from remand.apis.content import passages
from remand.apis.conversation import refuse_media
from remand.apis.errors import unjudgeable
from remand.apis.json_tools import find_nested, omit, pick, remove_items
from remand.apis.rewriting import rewrite_content
from remand.apis.tools import forced_tool
from remand.errors import CaseError
from remand.messages import ToolCall
from remand.values import items

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_STOP_KEYS = ("finish_reason", "stop_reason", "stopReason")
_KEPT_METADATA = ("model_name", "model_provider", "output_version", *_STOP_KEYS)
# The kinds of block in which a message's content repeats one of its `tool_calls`.
_CALL_COPY_KINDS = ("tool_call", "invalid_tool_call", "tool_use", "function_call", "custom_tool_call")
# LangChain's names for the vendors' own tools that change nothing outside the reply.
_READ_ONLY_TOOLS = (
    "web_search",
    "web_fetch",
    "file_search",
    "code_interpreter",
    "mcp_list_tools",
    "tool_search",
)


@dataclass(frozen=True)
class _Fields:
    """A block's raw form: what it adds to each field of a message."""

    content: list[Any] = field(default_factory=list)
    tool_calls: list[Any] = field(default_factory=list)
    invalid_tool_calls: list[Any] = field(default_factory=list)
    additional_kwargs: Json = field(default_factory=dict)


def as_reply(message: Any) -> Json:
    return {"message": message, "usage": getattr(message, "usage_metadata", None)}


class LangChainMessages(ApiFormat):
    def messages(self, request: Json) -> list[Any]:
        return [_as_dict(message) for message in (*items(request.get("system")), *request["messages"])]

    def tools(self, request: Json) -> Any:
        return [_tool_definition(tool) for tool in request.get("tools") or ()]

    def answer_tools(self, request: Json) -> Collection[str]:
        return forced_tool(request.get("tool_choice") or request.get("function_call"), self.tools(request))

    def rewrite(self, request: Json, change: Callable[[str], str]) -> Json:
        def rewritten(message: BaseMessage) -> BaseMessage:
            fields = pick(
                vars(message), ("content", "name", "tool_calls", "invalid_tool_calls", "additional_kwargs")
            )
            return message.model_copy(update=rewrite_content(fields, change, self.input_text))

        system = {"system": rewritten(request["system"])} if request.get("system") else {}
        return request | system | {"messages": [rewritten(message) for message in request["messages"]]}

    def retry_request(self, request: Json, rejected: str, objection: str) -> Json:
        return request | {"messages": [*request["messages"], AIMessage(rejected), HumanMessage(objection)]}

    def with_reasoning(self, message: Any, reasoning: Sequence[Block]) -> Any:
        added = _merge([block.raw for block in reasoning])
        content = [*added.content, *_content_list(message)] if added.content else message.content
        extras = message.additional_kwargs | added.additional_kwargs
        return message.model_copy(update={"content": content, "additional_kwargs": extras})

    def blocks(self, reply: Json) -> list[Block]:
        message = reply["message"]
        if not isinstance(message, AIMessage):
            raise CaseError(f"a guarded model must give an AIMessage, not a {type(message).__name__}")
        refuse_media(message.additional_kwargs)
        answered = {getattr(result, "tool_call_id", None) for result in reply.get("results", ())}
        calls = [
            replace(block, is_answer=block.call is not None and block.call.id in answered)
            for block in _tool_call_blocks(message)
        ]
        content = remove_items(
            _content_list(message), [copy for block in calls for copy in block.raw.content]
        )
        return [*(_content_block(message, piece) for piece in content), *_extra_blocks(message), *calls]

    def text_block(self, text: str, like: Block | None = None) -> Block:
        return Block(_Fields(content=[{"type": "text", "text": text}]), text)

    def with_arguments(self, block: Block, arguments: Any) -> Any:
        raw: _Fields = block.raw
        if legacy_call := raw.additional_kwargs.get("function_call"):
            text = ToolCall("", arguments).arguments_text
            return _Fields(additional_kwargs={"function_call": legacy_call | {"arguments": text}})
        # The content's copy of the call is left out, since LangChain sends `tool_calls` in its place.
        return _Fields(
            tool_calls=[call | {"args": arguments} for call in raw.tool_calls],
            invalid_tool_calls=[call | {"args": arguments, "error": None} for call in raw.invalid_tool_calls],
        )

    def without_reasoning(self, reply: Json, reasoning: Sequence[Block]) -> Json:
        message, unwanted = reply["message"], _merge([block.raw for block in reasoning])
        content = remove_items(message.content, unwanted.content) if unwanted.content else message.content
        extras = omit(message.additional_kwargs, *unwanted.additional_kwargs)
        return reply | {
            "message": message.model_copy(update={"content": content, "additional_kwargs": extras})
        }

    def rebuild(self, reply: Json, blocks: Sequence[Block]) -> Json:
        old: AIMessage = reply["message"]
        fields = vars(_merge([block.raw for block in blocks]))
        if all(piece.keys() == {"type", "text"} for piece in fields["content"]):
            fields["content"] = "".join(piece["text"] for piece in fields["content"])
        metadata = pick(old.response_metadata, _KEPT_METADATA)
        message = AIMessage(**fields, id=old.id, name=old.name, response_metadata=metadata)
        answers = [block.call for block in blocks if block.is_answer and block.call]
        answered = {result.tool_call_id for result in reply.get("results", ())}
        # The agent's own result for a structured answer quotes that answer, unmasked.
        results = [
            ToolMessage("Received.", tool_call_id=call.id, name=call.name)
            for call in answers
            if call.id in answered
        ]
        text = answers[0].arguments_text if answers else "".join(block.text or "" for block in blocks)
        structured = _parse_like(reply.get("structured"), text) if text else None
        return {"message": message, "usage": reply["usage"], "results": results, "structured": structured}

    def mark_filtered(self, reply: Json, *, has_fallback: bool) -> Json:
        metadata = omit(reply["message"].response_metadata, *_STOP_KEYS) | {"finish_reason": "content_filter"}
        message = reply["message"].model_copy(update={"response_metadata": metadata})
        return reply | {"message": message, "structured": None}

    def empty_reply(self, request: Json) -> Json:
        return as_reply(AIMessage(""))


def _as_dict(message: BaseMessage) -> Json:
    role = getattr(message, "role", _ROLES.get(message.type, message.type))
    common = {"role": role, "content": message.content_blocks, "name": message.name}
    if isinstance(message, ToolMessage):
        return common | {"tool_call_id": message.tool_call_id, "status": message.status}
    return common | {"additional_kwargs": message.additional_kwargs}


def _tool_definition(tool: Any) -> Any:
    if isinstance(tool, BaseTool):
        return {"name": tool.name, "description": tool.description}
    return tool if isinstance(tool, dict) else convert_to_openai_tool(tool)


def _content_list(message: BaseMessage) -> list[Json]:
    pieces = message.content if isinstance(message.content, list) else [message.content]
    return [{"type": "text", "text": piece} if isinstance(piece, str) else piece for piece in pieces if piece]


def _merge(all_fields: Sequence[_Fields]) -> _Fields:
    merged = _Fields()
    for fields in all_fields:
        merged.content.extend(fields.content)
        merged.tool_calls.extend(fields.tool_calls)
        merged.invalid_tool_calls.extend(fields.invalid_tool_calls)
        for key, value in fields.additional_kwargs.items():
            earlier = merged.additional_kwargs.get(key)
            merged.additional_kwargs[key] = [*earlier, *value] if isinstance(earlier, list) else value
    return merged


def _tool_call_blocks(message: AIMessage) -> Iterator[Block]:
    for key in ("tool_calls", "invalid_tool_calls"):
        for call in getattr(message, key):
            copies = [
                piece
                for piece in _content_list(message)
                if piece.get("type") in _CALL_COPY_KINDS
                and call["id"] == piece.get("call_id", piece.get("id"))
            ]
            raw = _Fields(content=copies)
            getattr(raw, key).append(call)
            yield Block(raw, call=ToolCall(call["name"] or "", call["args"], call["id"]))


def _extra_blocks(message: AIMessage) -> Iterator[Block]:
    """What LangChain keeps of a reply in `additional_kwargs`, because it has no field for it."""
    extras = message.additional_kwargs
    if refusal := extras.get("refusal"):
        yield Block(_Fields(additional_kwargs={"refusal": refusal}), refusal)
    if call := extras.get("function_call"):
        yield Block(_Fields(additional_kwargs={"function_call": call}), call=ToolCall.from_dict(call))
    known_ids = {call["id"] for call in (*message.tool_calls, *message.invalid_tool_calls)}
    for call in extras.get("tool_calls") or ():
        if call.get("id") not in known_ids:
            yield Block(_Fields(additional_kwargs={"tool_calls": [call]}), call=ToolCall.from_dict(call))
    for item in extras.get("tool_outputs") or ():
        yield _combine(_vendor_blocks(item), _Fields(additional_kwargs={"tool_outputs": [item]}))
    for key in block_kinds.REASONING_KEYS:
        if reasoning := extras.get(key):
            is_signed = any(find_nested(reasoning, "signature"))
            yield Block(_Fields(additional_kwargs={key: reasoning}), is_signed=is_signed)


def _content_block(message: AIMessage, piece: Json) -> Block:
    """One piece of the content, read through LangChain's standard blocks and kept in its own shape."""
    alone = AIMessage([dict(piece)], response_metadata=pick(message.response_metadata, ["model_provider"]))
    blocks = [block for standard in alone.content_blocks for block in _standard_blocks(dict(standard))]
    combined = _combine(blocks or _vendor_blocks(piece), _Fields(content=[piece]))
    if combined.text is None:
        return combined
    return replace(combined, raw=_Fields(content=[{"type": "text", "text": combined.text}]))


def _standard_blocks(block: Json) -> list[Block]:
    match block["type"]:
        case "text":
            quotes = [quote for quote in find_nested(block.get("annotations"), "cited_text") if quote]
            return [Block(block, block["text"], evidence=quotes)]
        case "reasoning":
            return [Block(block, is_signed=any(find_nested(block, "signature")))]
        case "tool_call" | "invalid_tool_call":
            return [Block(block, call=ToolCall(block.get("name") or "", block.get("args"), block.get("id")))]
        case "server_tool_call":
            name = block.get("extras", {}).get("tool_name") or block["name"]
            call = ToolCall(name, block.get("args", {}), block.get("id"))
            return [Block(block, call=call, has_side_effects=block["name"] not in _READ_ONLY_TOOLS)]
        case "server_tool_result":
            return [Block(block, evidence=passages(block))]
        case "non_standard":
            return _vendor_blocks(block)
    raise unjudgeable(block["type"])


def _vendor_blocks(block: Json) -> list[Block]:
    """A block that LangChain hands on as the vendor sent it. Raises for a kind that no format knows."""
    kind = block.get("type")
    if kind is None:
        return [bedrock_converse.read_block(block)]
    if kind == "non_standard":
        return _vendor_blocks(block["value"])
    if kind == "refusal":
        return [Block(block, block["refusal"])]
    if kind == "reasoning_content":  # LangChain's spelling of Bedrock's block
        return [Block(block, is_signed=True)]
    if kind in block_kinds.ANTHROPIC:
        return [anthropic_messages.read_block(block)]
    return openai_responses.read_item(block)


def _combine(blocks: Sequence[Block], raw: _Fields) -> Block:
    """The readings of one piece as one block. A call that the vendor ran comes with its result."""
    texts = [block.text for block in blocks if block.text is not None]
    evidence = [block.evidence for block in blocks if block.evidence is not None]
    return Block(
        raw,
        text="".join(texts) if texts else None,
        call=next((block.call for block in blocks if block.call), None),
        evidence=[item for each in evidence for item in each] if evidence else None,
        has_side_effects=any(block.has_side_effects for block in blocks),
        is_signed=any(block.is_signed for block in blocks),
    )


def _parse_like(answer: Any, text: str) -> Any:
    """A structured answer of the same type, from a text that may be masked. Failing that, the text."""
    if answer is None:
        return None
    try:
        return TypeAdapter(type(answer)).validate_json(text)
    except (ValueError, TypeError):
        return text


LANGCHAIN = LangChainMessages()
