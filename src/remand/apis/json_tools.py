"""Picking from, searching and copying the JSON of requests and replies. Nothing is changed in place."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from enum import Enum
from typing import Any

from remand.apis.fields import holds_no_content

Json = dict[str, Any]


def pick(source: Mapping[str, Any], keys: Iterable[str]) -> Json:
    return {key: source[key] for key in keys if key in source}


def omit(source: Mapping[str, Any], *keys: str) -> Json:
    return {key: value for key, value in source.items() if key not in keys}


def omit_nested(value: Any, *keys: str) -> Any:
    """A copy without these keys, at any depth."""
    if isinstance(value, dict):
        return {key: omit_nested(item, *keys) for key, item in value.items() if key not in keys}
    if isinstance(value, list):
        return [omit_nested(item, *keys) for item in value]
    return value


def without_encoded(value: Any) -> Any:
    """A copy without its signatures and encoded files, which would only fill a judge's prompt."""
    if isinstance(value, Mapping):
        return {key: without_encoded(item) for key, item in value.items() if not _is_encoded(key, item)}
    return [without_encoded(item) for item in value] if isinstance(value, list) else value


def _is_encoded(key: str, value: Any) -> bool:
    is_named = key in ("signature", "encrypted_content", "base64")
    return is_named and isinstance(value, str) and holds_no_content(key, value)


def find_nested(value: Any, wanted: str) -> Iterator[Any]:
    """Every value under this key, at any depth."""
    if isinstance(value, dict):
        for key, item in value.items():
            if key == wanted:
                yield item
            else:
                yield from find_nested(item, wanted)
    elif isinstance(value, list):
        for item in value:
            yield from find_nested(item, wanted)


def remove_items(items: Iterable[Any], unwanted: Iterable[Any]) -> list[Any]:
    """The items without these very objects. Others that are merely equal to them stay."""
    identities = set(map(id, unwanted))
    return [item for item in items if id(item) not in identities]


def readable_texts(value: Any, skipping: Collection[str] = ()) -> list[str]:
    """Every text in a structure that a person could read, apart from those under the keys in `skipping`."""
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    map_texts(value, collect, skipping)
    return texts


def map_texts(value: Any, change: Callable[[str], str], skipping: Collection[str] = ()) -> Any:
    """The structure with every readable text changed. Whatever stays the same is shared, not copied."""
    if isinstance(value, str):
        changed = change(value) if value else value
        return value if changed == value else changed
    if isinstance(value, Mapping):
        changes = _changed_fields(value, change, skipping)
        return {**value, **changes} if changes else value
    if isinstance(value, list | tuple):
        mapped = [map_texts(item, change, skipping) for item in value]
        return value if all(new is old for new, old in zip(mapped, value, strict=True)) else mapped
    is_framework_object = hasattr(value, "__dict__") and not callable(value) and not isinstance(value, Enum)
    if is_framework_object and (changes := _changed_fields(vars(value), change, skipping)):
        value = copy.copy(value)
        vars(value).update(changes)
    return value


def _changed_fields(
    fields: Mapping[str, Any], change: Callable[[str], str], skipping: Collection[str]
) -> Json:
    changes = {}
    for key, old in fields.items():
        if key in skipping or (isinstance(old, str) and holds_no_content(key, old)):
            continue
        if (new := map_texts(old, change, skipping)) is not old:
            changes[key] = new
    if "token" in changes and fields.get("bytes"):  # log probabilities spell each token a second time
        changes["bytes"] = list(changes["token"].encode())
    return changes


def add_usage(first: Any, second: Any) -> Any:
    """Two reports of token usage as one."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: add_usage(first.get(key), second.get(key)) for key in first | second}
    if first is None:
        return second
    if second is None:
        return first
    return second if isinstance(second, str | bool) else first + second


def with_counts(reply: Any, totals: Any) -> Any:
    """The reply with the token counts of all its attempts. Any text among them stays the reply's own."""
    if isinstance(totals, dict):
        own = reply if isinstance(reply, dict) else {}
        merged = {key: with_counts(own.get(key), total) for key, total in totals.items()}
        return own | {key: value for key, value in merged.items() if value is not None or key in own}
    return reply if isinstance(totals, str | list | None) else totals
