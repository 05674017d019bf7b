"""Tags: the caller's own labels on a verdict, such as a tenant or a conversation."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from remand.errors import CaseError

MAX_TAGS = 16
MAX_KEY_LENGTH = 64
MAX_VALUE_LENGTH = 256

# A header separates keys with "," and "=", and a filter with ":".
_KEY = re.compile(rf"[\w./-]{{1,{MAX_KEY_LENGTH}}}")
_UNSTORABLE = re.compile("[\0-\x1f\x7f\ud800-\udfff]")

_current: ContextVar[Mapping[str, str] | None] = ContextVar("remand_tags", default=None)


@contextlib.contextmanager
def tags(given: Mapping[str, Any] | None = None, /, **more: Any) -> Iterator[None]:
    """Tag every verdict that is made inside the block. An inner block adds to the outer one."""
    token = _current.set(current_tags(valid_tags(given) | valid_tags(more)))
    try:
        yield
    finally:
        # A server may run each step of a generator in a context of its own, which then has nothing to undo.
        with contextlib.suppress(ValueError):
            _current.reset(token)


def current_tags(more: Mapping[str, Any] | None = None) -> dict[str, str]:
    """The tags in force, with `more` laid over them."""
    in_force = dict(_current.get() or {})
    return in_force if more is None else valid_tags(in_force | valid_tags(more))


def valid_tags(given: Any) -> dict[str, str]:
    """Tags as text. Whole numbers and UUIDs are written out, and a tag whose value is None is left out."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise CaseError(f"tags must map names to texts, not be a {type(given).__name__}")
    if len(given) > MAX_TAGS:
        raise CaseError(f"there are {len(given)} tags; the limit is {MAX_TAGS}")
    return {_valid_key(key): _valid_value(key, value) for key, value in given.items() if value is not None}


def _valid_key(key: Any) -> str:
    if not isinstance(key, str) or not _KEY.fullmatch(key):
        raise CaseError(
            f"a tag's name has 1 to {MAX_KEY_LENGTH} letters, digits or any of _ . / -; not {str(key)[:70]!r}"
        )
    return key


def _valid_value(key: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise CaseError(f"the tag {key} must be text, not a {type(value).__name__}")
    text = value if isinstance(value, str) else str(value)
    if len(text) > MAX_VALUE_LENGTH:
        raise CaseError(f"the tag {key} has {len(text):,} characters; the limit is {MAX_VALUE_LENGTH}")
    if _UNSTORABLE.search(text):
        raise CaseError(f"the tag {key} holds a control character")
    return text
