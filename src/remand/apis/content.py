"""Reading a message's content, block by block, in any vendor's shape.

Each reader takes the fields that it knows and hands the others to `rest_of`, so that no text goes unread
because we did not know its field.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from remand.apis import block_kinds
from remand.apis.fields import DETAIL_KEYS, FILE_KEYS, holds_no_content, kind_of_unknown
from remand.apis.files import declared_type, file_key, read_file
from remand.apis.json_tools import omit, omit_nested, pick, without_encoded
from remand.apis.tools import as_plain
from remand.image import Image
from remand.messages import AsideKind, Message, ToolCall
from remand.values import as_passage, as_text, items, unread


class Attached(str):
    """A text that the speaker attached, such as a document, and did not say."""


class UnknownBlock(str):
    """The JSON of a block whose kind we don't know."""

    kind: str


class Rest(NamedTuple):
    """A text outside the fields that we know. `in_evidence` is set within a result or an attachment."""

    kind: AsideKind
    text: str
    in_evidence: bool = False


class StrayCall(NamedTuple):
    """A tool call in a field that we don't know. It may be a copy of one in a field that we do."""

    call: ToolCall


Piece = str | Image | ToolCall | StrayCall | Message | Rest  # a `Message` is a tool's result

TEXT_KINDS = ("text", "input_text", "output_text", "refusal")
# The vendors name their kinds of result in this way. One that is new to us must still be screened.
RESULT_SUFFIXES = ("_result", "_output")
RESULT_ID_KEYS = ("tool_call_id", "tool_use_id", "toolUseId", "call_id")

_IMAGE_KINDS = ("image", "image_url", "input_image", "computer_screenshot")
_FILE_KINDS = (*_IMAGE_KINDS, "document", "audio", "input_audio", "video", "file", "input_file", "text-plain")
_RESULT_KEYS = ("results", "output", "outputs", "result")  # of a Responses call that OpenAI ran itself
_NAME_KEYS = ("name", "toolName", "tool_name")
_NAMES_A_CALL = re.compile(r"(tool|function)[_-]?(call|use|invocation)", re.IGNORECASE)


def pieces(content: Any) -> Iterator[Piece]:
    for block in map(as_plain, items(content)):
        if isinstance(block, Image):
            yield block
        elif not isinstance(block, Mapping):
            yield as_passage(block)
        elif isinstance(block.get("type"), str):
            yield from _block_pieces(block["type"], block)
        elif len(block) == 1 and (kind := next(iter(block))) in block_kinds.BEDROCK:
            yield from _block_pieces(kind, block if kind == "text" else block[kind])
        elif len(block) == 1 and _NAMES_A_CALL.fullmatch(str(next(iter(block)))):
            yield from rest_of(block)
        elif block:
            yield as_passage(block)
            yield from _files_in(block)


def passages(content: Any) -> list[str | Image]:
    """The texts and images in a tool's result."""
    return _split(content)[0]


def rest_of(value: Any, kind: AsideKind | None = None, key: object = None) -> Iterator[Piece]:
    """Every text, call and file in fields that no reader has taken. `kind` is set where we know theirs."""
    value = as_plain(value)
    if isinstance(value, str):
        if value.strip() and not holds_no_content(key, value):
            yield Rest(kind or kind_of_unknown(value), value)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from rest_of(item, kind, key)
    elif isinstance(value, Mapping):
        if kind is None:
            value = yield from _take_call_or_file(value, key)
        for name, item in value.items():
            yield from rest_of(item, "detail" if name in DETAIL_KEYS else kind, name)


def _take_call_or_file(fields: Mapping[str, Any], key: object) -> Any:
    """Yield the call or the file that these fields describe, if any, and return the other fields."""
    name = next((name for name in _NAME_KEYS if isinstance(fields.get(name), str)), None)
    arguments = next((each for each in ToolCall.ARGUMENT_KEYS if each in fields), None)
    if name and (arguments or _NAMES_A_CALL.search(str(key))):
        yield StrayCall(ToolCall(fields[name], fields[arguments] if arguments else {}, _call_id(fields)))
        return omit(fields, name, arguments or name)
    if data_key := file_key(fields):
        yield _attached(read_file(fields[data_key], declared_type(fields)))
        return omit(fields, data_key)
    return fields


def read_call(block: Mapping[str, Any]) -> ToolCall:
    """The call in a block of any vendor's. One that the vendor runs itself may have no name but its kind."""
    if key := _arguments_key(block):
        return ToolCall(str(block["name"]), block[key], _call_id(block))
    arguments = omit(block, "id", "call_id", "toolUseId", "type", "name", "status", *_RESULT_KEYS)
    return ToolCall(str(block.get("name") or block["type"]), arguments, _call_id(block))


def call_results(block: Mapping[str, Any]) -> list[Any]:
    """What a call that the vendor ran itself holds of its own result."""
    return [result for key in (*_RESULT_KEYS, "error") for result in items(block.get(key) or None)]


def tool_result(source: Mapping[str, Any], content: Any) -> Iterator[Piece]:
    """The result as a message, and then the texts beside it."""
    found, rest = _split(content)
    text = found.pop(0) if found and isinstance(found[0], str) else ""
    call_id = next((source[key] for key in RESULT_ID_KEYS if source.get(key)), None)
    has_error_code = isinstance(content, Mapping) and "error_code" in content  # Anthropic's own tools
    has_failed = bool(source.get("is_error")) or has_error_code or source.get("status") in ("error", "failed")
    yield Message(
        "tool",
        str(text),
        attachments=tuple(found),
        tool_call_id=optional_text(call_id),
        name=optional_text(source.get("name")),
        is_error=has_failed,
    )
    yield from rest


def as_evidence(found: Iterator[Piece]) -> Iterator[Piece]:
    """The pieces as they count within a result or an attachment, where a call is only a text."""
    for piece in found:
        if isinstance(piece, StrayCall):
            yield Rest("unknown", piece.call.text, in_evidence=True)
        elif isinstance(piece, Rest):
            yield Rest("unknown" if piece.kind == "reasoning" else piece.kind, piece.text, in_evidence=True)
        else:
            yield piece


def optional_text(value: Any) -> str | None:
    return str(value) if value else None


def _split(content: Any) -> tuple[list[str | Image], list[Piece]]:
    """The passages in a result, and the texts beside them."""
    found: list[str | Image] = []
    rest: list[Piece] = []
    for piece in pieces(content):
        if isinstance(piece, Rest | StrayCall):
            rest.append(piece)
        elif isinstance(piece, Message):
            found += piece.evidence
        elif isinstance(piece, ToolCall):
            found.append(piece.text)
        else:
            found.append(piece if isinstance(piece, Image) else str(piece))
    return found, list(as_evidence(iter(rest)))


def _block_pieces(kind: str, block: Any) -> Iterator[Piece]:
    if kind in TEXT_KINDS and block.keys() & {"text", "refusal"}:
        key = "text" if block.get("text") else "refusal"
        yield as_text(block.get(key))
        yield from rest_of(omit(block, "type", key))
    elif kind == "json":
        yield as_text(block)
    elif kind == "non_standard":  # LangChain's wrapper for a vendor's own block
        yield from pieces(block["value"])
    elif kind == "guardContent":
        yield from _guarded_content(block)
    elif kind == "citationsContent":
        yield from pieces(block.get("content"))
        yield from rest_of(omit(block, "content"))
    elif kind in block_kinds.CALLS:
        yield from _call_and_result(block)
    elif kind in block_kinds.RESULTS:
        yield from _result(block)
    elif kind in ("searchResult", "search_result", "web_fetch_result"):
        yield from _attach(block.get("content"), omit(block, "content"))
    elif kind in _FILE_KINDS and (kind == "text-plain" or not block.keys() & {"content", "text"}):
        yield from _file(kind, block)
    elif kind in block_kinds.REASONING:
        yield from rest_of(block, "reasoning")
    elif kind in block_kinds.NOTICES:
        yield from rest_of(block, "detail" if "tool" in kind.lower() else "reasoning")
    else:
        unknown = UnknownBlock(as_passage(without_encoded(block)))
        unknown.kind = kind
        yield unknown
        yield from _files_in(block)


def _files_in(block: Mapping[str, Any]) -> Iterator[Piece]:
    """The files in a block that is read as JSON, where base64 would hide their content."""
    yield from (piece for piece in rest_of(block) if isinstance(piece, Attached | Image))


def _attached(item: str | Image) -> Piece:
    return item if isinstance(item, Image) else Attached(item)


def _attach(content: Any, other_fields: Mapping[str, Any]) -> Iterator[Piece]:
    found, rest = _split(content)
    yield from map(_attached, found)
    yield from rest
    yield from as_evidence(rest_of(other_fields))


def _file(kind: str, block: Mapping[str, Any]) -> Iterator[Piece]:
    """Vendors put a file's content in the block, or one level down, under one of a few names."""
    holder = next((key for key in ("source", kind) if isinstance(block.get(key), Mapping)), None)
    source = block[holder] if holder else block
    keys = ("text", "content", *FILE_KEYS, "url", "image_url", kind)
    key = next((key for key in keys if source.get(key)), "")
    rest = {**omit(block, holder, "context"), holder: omit(source, key)} if holder else omit(block, key)
    if key in ("text", "content") or source.get("type") == "text":
        content = source.get(key)
    elif "audio" in kind or kind == "video":
        content = unread(f"{kind.removeprefix('input_')} content")
    else:
        declared = "image/" if kind in _IMAGE_KINDS else declared_type(block) + declared_type(source)
        content = read_file(source.get(key), declared)
    described = items(block.get("context")) if holder else ()
    yield from _attach([*items(content), *described], rest)


def _guarded_content(block: Mapping[str, Any]) -> Iterator[Piece]:
    if "text" not in block:
        yield from pieces(block)
        return
    text = block["text"]["text"]
    yield Attached(text) if "grounding_source" in block["text"].get("qualifiers", ()) else text
    yield from rest_of([omit(block, "text"), omit(block["text"], "text", "qualifiers")])


def _result(block: Mapping[str, Any]) -> Iterator[Piece]:
    key = next((key for key in ("content", "output") if key in block), None)
    about_it = pick(block, ("id", "name", *RESULT_ID_KEYS))
    content = block[key] if key else without_encoded(omit_nested(omit(block, *about_it), "type"))
    yield from tool_result(block, content)
    yield from beside_result(omit(block, key) if key else about_it)


def beside_result(fields: Mapping[str, Any]) -> Iterator[Piece]:
    """The texts in a result's other fields. Its tool's name is an id, if it looks like one."""
    is_named_plainly = str(fields.get("name")).isidentifier()
    return as_evidence(rest_of(omit(fields, "name") if is_named_plainly else fields))


def _call_and_result(block: Mapping[str, Any]) -> Iterator[Piece]:
    call = read_call(block)
    yield call
    if key := _arguments_key(block):
        yield from rest_of(omit(block, "name", key, "error", *_RESULT_KEYS))
    else:
        yield from rest_of(pick(block, ("id", "call_id", "toolUseId", "status")))
    if results := call_results(block):
        source = {"call_id": call.id, "is_error": block.get("error"), "status": block.get("status")}
        yield from tool_result(source, results)


def _arguments_key(block: Mapping[str, Any]) -> str | None:
    return next((key for key in ToolCall.ARGUMENT_KEYS if key in block), None) if block.get("name") else None


def _call_id(block: Mapping[str, Any]) -> str | None:
    return optional_text(block.get("call_id") or block.get("toolUseId") or block.get("id"))
