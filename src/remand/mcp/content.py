"""The texts and files in what a server sends. One walk both reads and masks them, so the two agree."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from remand.apis.fields import is_label
from remand.apis.files import declared_type, read_file, rewrite_file
from remand.apis.json_tools import Json, omit
from remand.image import Image
from remand.values import as_text

# Fields that hold blocks, or further fields of the protocol.
_CONTAINERS = ("content", "contents", "messages", "resource", "_meta")
_TEXTS = ("text", "instructions", "message")
# These hold no content as long as each string in them is one word.
_PLUMBING = (
    *("type", "mimeType", "role", "isError", "icons", "level", "code", "progress", "total", "progressToken"),
    *("resultType", "ttlMs", "cacheScope", "nextCursor", "requestState"),
    "io.modelcontextprotocol/subscriptionId",
)


class Passage(NamedTuple):
    """A text or a picture. A detail has no prose, so only rules read it."""

    content: str | Image
    is_detail: bool = False


Change = Callable[[Passage], Any]  # gives the content, changed or not


class BrokenByMask(Exception):
    """A structure is no longer JSON of its own kind."""


def passages_in(message: Json) -> list[Passage]:
    """All that a result, an error or a notification holds for a model or a user."""
    found: list[Passage] = []

    def collect(passage: Passage) -> str | Image:
        found.append(passage)
        return passage.content

    _walk(message, collect)
    return list(dict.fromkeys(found))


def masked(message: Json, mask: Callable[[str], str]) -> Json:
    """The message with `mask` applied to each of its texts. Raises `BrokenByMask`."""

    def change(passage: Passage) -> str | Image:
        return passage.content if isinstance(passage.content, Image) else mask(passage.content)

    return dict(_walk(message, change))


def result_text(result: Json) -> str:
    """What a tool returned, for rules: its structured content, unless that only wraps its text."""
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    text = "\n".join(
        as_text(block["text"]) for block in blocks if isinstance(block, dict) and "text" in block
    )
    structured = result.get("structuredContent")
    only_wraps = isinstance(structured, dict) and list(map(as_text, structured.values())) == [text]
    return text if structured is None or only_wraps else as_text(structured)


def _walk(value: Any, change: Change) -> Any:
    if isinstance(value, list):
        return [_walk(item, change) for item in value]
    if not isinstance(value, dict):
        return _as_json(value, change)
    taken: Json = {}
    for key, item in value.items():
        if key in _CONTAINERS:
            taken[key] = _walk(item, change)
        elif key == "structuredContent" or (key in _TEXTS and isinstance(item, str)):
            taken[key] = _as_json(item, change)
        elif key == "blob" or (key == "data" and value.get("type") in ("image", "audio")):
            taken[key] = _file(item, f"{value.get('type')}/ {declared_type(value)}", change)
        elif key in _PLUMBING and not has_prose(item):
            taken[key] = item
    # The other fields are read together, since a key may be all that shows its value to be a secret.
    rest = omit(value, *taken)
    return taken | _as_json(rest, change, is_detail=not has_prose(rest)) if rest else taken


def _as_json(value: Any, change: Change, is_detail: bool = False) -> Any:
    text = as_text(value)
    if not text or (changed := change(Passage(text, is_detail))) == text:
        return value
    if isinstance(value, str):
        return changed
    try:
        rebuilt = json.loads(changed)
    except ValueError:
        raise BrokenByMask from None
    if type(rebuilt) is not type(value):
        raise BrokenByMask
    return rebuilt


def _file(data: Any, declared: str, change: Change) -> Any:
    if data == "":
        return data
    content = read_file(data, declared)
    changed = change(Passage(content))
    return data if changed == content else rewrite_file(data, lambda _: changed)


def has_prose(value: Any) -> bool:
    """Whether any key or string in a structure is more than one word."""
    if isinstance(value, dict):
        return has_prose([*value, *value.values()])
    if isinstance(value, list):
        return any(map(has_prose, value))
    return isinstance(value, str) and not is_label(value)
