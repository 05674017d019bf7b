"""Files that are attached to a message: as bytes, as base64 or as a data URL."""

from __future__ import annotations

import base64
import contextlib
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from remand.apis.fields import FILE_KEYS, is_base64
from remand.image import Image
from remand.values import file_text, unread, unread_in

_TYPE_KEYS = ("format", "media_type", "mime_type", "mimeType")
_NEVER_TEXT = ("pdf", "audio/", "video/", "image/")


def decode_file(data: Any) -> bytes | None:
    """A file's bytes. None for anything else, such as an address, which is never fetched."""
    if isinstance(data, bytes | bytearray):
        return bytes(data)
    if not isinstance(data, str):
        return None
    if data.startswith("data:") and "," in data:
        head, _, data = data.partition(",")
        if not head.endswith(";base64"):
            return unquote_to_bytes(data)
    elif not is_base64(data.replace("\n", "")):
        return None
    with contextlib.suppress(ValueError):
        return base64.b64decode(data)
    return None


def read_file(data: Any, declared_type: str = "") -> str | Image:
    """A file as a picture or a text, or the mark that it can't be read."""
    content = decode_file(data)
    if content is None:
        return unread("a file that is given by its address")
    with contextlib.suppress(ValueError):
        return Image(content)
    if isinstance(data, str) and data.startswith("data:"):
        declared_type = data[: data.index(",")]
    if kind := next((kind for kind in _NEVER_TEXT if kind in declared_type.lower()), None):
        return unread(f"a file of the type {kind.rstrip('/')}")
    return file_text(content)


def declared_type(fields: Mapping[str, Any]) -> str:
    return " ".join(str(fields[key]) for key in _TYPE_KEYS if key in fields)


def file_key(fields: Mapping[str, Any]) -> str | None:
    """The field that holds a file's content, if these fields describe a file."""
    for key in FILE_KEYS:
        value = fields.get(key)
        is_encoded = bool(declared_type(fields)) and decode_file(value) is not None
        if isinstance(value, bytes | bytearray) or is_encoded:
            return key
    return None


def rewrite_file(data: Any, change: Callable[[str], str]) -> Any:
    """The file with its text changed, encoded as it came. One that holds no text stays as it is."""
    text = read_file(data)
    if isinstance(text, Image) or unread_in(text) or (changed := change(text)) == text:
        return data
    if not isinstance(data, str):
        return changed.encode()
    encoded = base64.b64encode(changed.encode()).decode()
    if not data.startswith("data:"):
        return encoded
    return f"{data.partition(',')[0].removesuffix(';base64')};base64,{encoded}"
