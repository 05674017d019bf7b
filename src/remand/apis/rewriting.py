"""Changing the texts of a conversation where they stand, in any vendor's shape.

A `Case` holds some content as another text than the request does: arguments and JSON results as their
JSON, and a document decoded. Each is changed in the form that the case has.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from remand.apis.fields import FILE_KEYS, holds_no_content
from remand.apis.files import decode_file, rewrite_file
from remand.apis.json_tools import Json
from remand.apis.tools import as_plain
from remand.messages import ToolCall
from remand.values import as_text

_SIGNED_KINDS = ("thinking", "reasoningContent")


def rewrite_content(value: Any, change: Callable[[str], str], text_block: Callable[[str], Json]) -> Any:
    """A copy with every text changed. `text_block` makes a block for text that takes a structure's place."""
    return _Rewriter(change, text_block).rewrite(value)


def rewrite_arguments(arguments: Any, change: Callable[[str], str]) -> Any:
    """A tool call's arguments, changed, as JSON text or as a structure like the given ones."""
    text = ToolCall("", arguments).arguments_text
    changed = change(text)
    if changed == text:
        return arguments
    return changed if isinstance(arguments, str) else json.loads(changed)


@dataclass(frozen=True)
class _Rewriter:
    change: Callable[[str], str]
    text_block: Callable[[str], Json]

    def rewrite(self, value: Any) -> Any:
        value = as_plain(value)
        if isinstance(value, str):
            return self._file(value) if value.startswith("data:") else self.change(value)
        if isinstance(value, list | tuple):
            return self._blocks(value)
        if isinstance(value, Mapping):
            return self._fields(value)
        return value

    def _fields(self, fields: Mapping[str, Any]) -> Json:
        rewritten = dict(fields)
        for key, value in fields.items():
            if key in ToolCall.ARGUMENT_KEYS and "name" in fields:
                rewritten[key] = rewrite_arguments(value, self.change)
            elif key in FILE_KEYS and isinstance(value, str | bytes):
                rewritten[key] = self.rewrite(value) if fields.get("type") == "text" else self._file(value)
            elif not (isinstance(value, str) and holds_no_content(key, value)):
                rewritten[key] = self.rewrite(value)
        return rewritten

    def _blocks(self, blocks: Any) -> list[Any]:
        rewritten = []
        for block in map(as_plain, blocks):
            is_json_result = isinstance(block, Mapping) and block.keys() == {"json"}
            new = self._json_result(block) if is_json_result else self.rewrite(block)
            # The vendor refuses signed reasoning that was edited, but does without it.
            if new == block or not _is_signed_reasoning(block):
                rewritten.append(new)
        return rewritten

    def _json_result(self, block: Mapping[str, Any]) -> Any:
        text = as_text(block["json"])
        changed = self.change(text)
        if changed == text:
            return block
        try:
            return {"json": json.loads(changed)}
        except ValueError:
            return self.text_block(changed)

    def _file(self, data: Any) -> Any:
        return self.change(data) if decode_file(data) is None else rewrite_file(data, self.change)


def _is_signed_reasoning(block: Any) -> bool:
    return isinstance(block, Mapping) and any(kind in block for kind in _SIGNED_KINDS)
