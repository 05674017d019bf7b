"""Input and output cells that hold messages in place of plain text, as tracing tools export them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from remand.apis import block_kinds
from remand.apis.content import TEXT_KINDS, StrayCall, rest_of
from remand.apis.conversation import REPLY_PARTS, REQUEST_PARTS, asides_in, system_message
from remand.apis.errors import parsing
from remand.apis.fields import REQUEST_LABELS, is_label
from remand.apis.json_tools import Json, omit, pick
from remand.apis.speakers import ROLES, role_of, standard_message
from remand.apis.tools import as_plain
from remand.case import Case
from remand.datasets.cells import parse_literal
from remand.errors import CaseError
from remand.messages import Aside, ToolCall
from remand.values import as_text, items

# The keys under which an API's request or reply, or a framework's object, holds its messages.
_WRAPPER_KEYS = (
    "messages",
    "message",
    "choices",
    "output",
    "input",
    "candidates",
    "content",
    "kwargs",
    "data",
)
_SYSTEM_KEYS = ("system", "instructions")
_TOOL_KEYS = ("tools", "toolConfig")
_REQUEST_KEYS = (*_SYSTEM_KEYS, *_TOOL_KEYS)
_STARTS_A_STRUCTURE = re.compile(r"\s*[\[{]")
_CALL_KEY = re.compile(r"(tool|function)_?(call|use)s?", re.IGNORECASE)
_MAY_HOLD_A_CALL = re.compile(rf'{_CALL_KEY.pattern}|"arguments"', re.IGNORECASE)


class Unwrapped(NamedTuple):
    messages: list[Any]
    wrappers: list[Json]  # the other fields of the objects around them


def with_input_read(case: Case, cell: Any, history: Sequence[Any]) -> Case | None:
    """The case with a request's messages as its input and history. None if the cell holds no messages."""
    found = _unwrap(_structure(cell))
    if found is None or not any(role_of(standard_message(each)) == "user" for each in found.messages):
        return None
    return with_request(case, found, history)


def with_request(case: Case, found: Unwrapped, history: Sequence[Any]) -> Case:
    """The case with these messages, after its history, as what led to its output."""
    system = [system_message(each[key]) for each in found.wrappers for key in _SYSTEM_KEYS if each.get(key)]
    tools = next((each[key] for each in found.wrappers for key in _TOOL_KEYS if each.get(key)), None)
    asked = Case.before_reply([system_message(case.instructions), *system, *history, *found.messages], tools)
    others = [omit(each, *_REQUEST_KEYS, *REQUEST_LABELS) for each in found.wrappers]
    return asked.with_context(list(case.documents) or None).replace(
        output=case.output,
        tool_calls=case.own_calls,
        tool_specs=[*asked.tool_specs, *case.tool_specs],
        reference=case.reference,
        asides=(*case.asides, *asked.asides, *asked.earlier_messages(), *_asides(others, REQUEST_PARTS)),
    )


def with_output_read(case: Case) -> Case:
    """The case with the text and the calls of the reply that its output holds, if it holds one.

    Any other structure stays the output, whole, and the calls inside it are the case's calls too.
    """
    output = _structure(case.output)
    if not isinstance(output, Mapping | list | tuple):
        return case
    found = _unwrap(output, is_reply=True)
    if found and all(role_of(standard_message(each)) == "assistant" for each in found.messages):
        read = with_reply(case, found.messages)
        # OpenAI's Responses repeat the request's instructions and tools in the reply.
        repeated = [pick(each, _REQUEST_KEYS) for each in found.wrappers]
        others = [omit(each, *_REQUEST_KEYS) for each in found.wrappers]
        return read.with_asides(
            [*read.asides, *_asides(repeated, ("context",)), *_asides(others, REPLY_PARTS)]
        )
    if not _MAY_HOLD_A_CALL.search(as_text(output)):
        return case
    with parsing("output", CaseError):
        calls = [piece.call for piece in rest_of(output) if isinstance(piece, StrayCall)]
    return case.replace(tool_calls=_joined(case.own_calls, calls)) if calls else case


def with_reply(case: Case, messages: Sequence[Any]) -> Case:
    """The case whose reply is all of these messages of the assistant's."""
    replies = [Case.from_messages([message]) for message in messages]
    results = [item for reply in replies for item in reply.documents]
    return case.with_context(results or None).replace(
        output="\n".join(reply.text for reply in replies if reply.text),
        tool_calls=_joined(case.own_calls, [call for reply in replies for call in reply.own_calls]),
        asides=(*case.asides, *(aside for reply in replies for aside in reply.asides)),
    )


def _joined(calls: Sequence[ToolCall], more: Sequence[ToolCall]) -> list[ToolCall]:
    """A file may have the same calls in a column of their own."""
    known = {call.text for call in calls}
    return [*calls, *(call for call in more if call.text not in known)]


def _asides(wrappers: Sequence[Json], parts: tuple[str, ...]) -> Iterator[Aside]:
    for fields in wrappers:
        yield from asides_in(fields, parts, are_settings=False)


def _structure(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell.tolist() if hasattr(cell, "tolist") else as_plain(cell)
    if not _STARTS_A_STRUCTURE.match(cell):
        return cell
    try:
        return json.loads(cell, strict=False, object_pairs_hook=_without_repeats)
    except KeyError:  # only as text are both values of a repeated key read
        return cell
    except (ValueError, RecursionError):
        return parse_literal(cell)


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise KeyError("a key is repeated")
    return fields


def _unwrap(value: Any, *, is_reply: bool = False, depth: int = 0) -> Unwrapped | None:
    """The messages in a structure that holds nothing but messages and the objects around them."""
    found = Unwrapped([], [])
    for item in map(as_plain, items(value)):
        if not isinstance(item, Mapping) or depth > 4:
            return None
        if message := _as_message(item, is_reply):
            found.messages.append(message)
            continue
        inside = ((key, _unwrap(item.get(key), is_reply=is_reply, depth=depth + 1)) for key in _WRAPPER_KEYS)
        key, inner = next(((key, inner) for key, inner in inside if inner), ("", None))
        if inner is None or _has_prose(omit(item, key, *_REQUEST_KEYS)):
            return None
        found.messages.extend(inner.messages)
        found.wrappers.extend([omit(item, key), *inner.wrappers])
    return found if found.messages else None


def _has_prose(fields: Json) -> bool:
    """An object with words of its own is the user's structure, and no wrapper."""
    return any(isinstance(value, str) and not is_label(value) for value in fields.values())


def _as_message(item: Mapping[str, Any], is_reply: bool) -> Mapping[str, Any] | None:
    """A reply may also come without a role, as the bare blocks of its content."""
    standard = standard_message(item)
    has_calls = any(_CALL_KEY.fullmatch(str(key)) and item[key] for key in item)
    kind = item.get("type")
    if "role" in standard:
        return item if standard["role"] in ROLES and (has_calls or "content" in standard) else None
    if kind in block_kinds.ITEMS:
        return item
    is_text = kind in TEXT_KINDS and item.keys() <= {"type", "text", "citations", "annotations"}
    if is_reply and (is_text or kind in (*block_kinds.CALLS, *block_kinds.REASONING)):
        return {"role": "assistant", "content": [item]}
    return None
