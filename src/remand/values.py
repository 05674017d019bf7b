"""Reading the values that callers give: one or a list, a text or a structure."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import AsyncIterable, Iterator, Mapping, Sequence, Sized
from enum import Enum
from functools import partial
from typing import Any, Literal

from remand.errors import CaseError

# What a value is to a case. An output must be read whole. So must the data in a tool's arguments, though
# not a handle such as a connection. A passage is read whole or marked as unread. Other evidence only
# informs the judge, so it may stand as it prints.
Role = Literal["output", "arguments", "passage", "evidence"]

# Starts the text that stands for content which we can't read. A check that meets it is undecided.
_UNREAD = "[\ufffc not readable: "

# How the tables and arrays of pandas, Polars, Arrow and NumPy give all of their cells.
_TO_PLAIN = ("to_dicts", "to_pylist", "to_dict", "tolist", "to_list")
_SCALARS = (str, bytes, int, float, type(None))


def items(value: Any) -> Sequence[Any]:
    """One value, a list of them or None, as a list."""
    if value is None:
        return ()
    return value if isinstance(value, list | tuple) else (value,)


def unread(what: str) -> str:
    """The text that takes the place of content which can't be read, such as "a PDF"."""
    return f"{_UNREAD}{what}]"


def unread_in(text: str) -> str | None:
    """What the first `unread` in this text stands for."""
    return text.partition(_UNREAD)[2].partition("]")[0][:80] or None


def as_passage(value: Any) -> str:
    """A document as text. An object is read by its attributes, since it prints only a part of itself."""
    return as_text(value, "passage")


def as_text(value: Any, role: Role = "evidence") -> str:
    """Text as it is, a structure as its JSON, with no field hidden. Raises `CaseError` where it can't be."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    try:
        try:
            return json.dumps(value, ensure_ascii=False, default=partial(_plain, role=role))
        except TypeError:  # JSON takes few kinds of key, and a table's may be dates or tuples
            return json.dumps(_with_text_keys(value, role), ensure_ascii=False)
    except RecursionError:
        raise CaseError("the case is nested too deeply to be read") from None
    except (TypeError, ValueError) as error:
        if role == "evidence":
            return repr(value)
        if role == "passage":
            return unread(f"a {type(value).__name__}")
        raise CaseError(f"a {type(value).__name__} can't be judged as JSON: {error}") from None


def _plain(value: Any, role: Role) -> Any:
    """One level of a value that JSON does not know, in the types that it does."""
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    if isinstance(value, Iterator | AsyncIterable):  # reading it would use it up
        if role == "evidence":
            return repr(value)
        if role == "passage":
            return unread("a stream")
        raise ValueError("it is a stream; use guard.stream" if role == "output" else "it holds an iterator")
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__pydantic_fields_set__"):
        return _model_fields(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, set | frozenset):
        return list(value)
    if hasattr(value, "shape") and (method := next((m for m in _TO_PLAIN if hasattr(value, m)), None)):
        return _cells(value, method)
    try:
        return to_jsonable_python(value)
    except (PydanticSerializationError, UnicodeError):
        return _opaque(value, role)


def _model_fields(model: Any) -> Any:
    """Every field of a pydantic model. Its own JSON leaves out excluded ones, which its reader still gets."""
    kind = type(model)
    if kind.__pydantic_root_model__:
        return model.root
    declared = {field.serialization_alias or name: name for name, field in kind.model_fields.items()}
    names = declared | {name: name for name in kind.model_computed_fields}
    return {shown: getattr(model, name, None) for shown, name in names.items()} | (model.model_extra or {})


def _cells(table: Any, method: str) -> Any:
    if method != "to_dict":
        return getattr(table, method)()
    # A dict by pandas' index or columns would keep just one of the rows that share a label.
    if hasattr(table, "columns"):
        return table.to_dict(orient="split")
    return [list(entry) for entry in table.items()]


def _opaque(value: Any, role: Role) -> Any:
    if role == "output":
        raise ValueError(f"it holds a {type(value).__name__}")
    if isinstance(value, bytes | bytearray):
        return file_text(bytes(value)) if role == "passage" else value.decode(errors="replace")
    if role == "passage":
        return list(value) if isinstance(value, Sequence) else _attributes(value)
    if role == "arguments":
        if isinstance(value, Sequence):
            return list(value)
        if isinstance(value, Sized):  # it prints only some of what it holds
            raise ValueError(f"it holds a {type(value).__name__}; pass its items as a list")
        attributes = getattr(value, "__dict__", None)
        if attributes and not callable(value) and _is_data(attributes):
            return {"type": type(value).__name__, **attributes}
    # The default repr is an address, which would hide a text that `str` gives.
    printed = repr(value)
    return str(value) if printed == object.__repr__(value) else printed


def _attributes(value: Any) -> Any:
    """An object's public attributes, such as the columns of an ORM's row."""
    kind: Any = type(value)
    own_text = {"text": str(value)} if kind.__str__ is not object.__str__ else {}
    names = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
    try:
        if mapper := getattr(value, "__mapper__", None):  # SQLAlchemy loads some columns only when asked
            return {name: getattr(value, name) for name in mapper.column_attrs.keys()}  # noqa: SIM118
    except Exception:
        return unread(f"a {kind.__name__}")
    attributes = {name: getattr(value, name) for name in names}
    if not attributes:
        return own_text.get("text", unread(f"a {kind.__name__}"))
    # An object that holds other objects may be a client, whose attributes include its key.
    holds_objects = any(hasattr(each, "__dict__") and not _is_known(each) for each in attributes.values())
    return unread(f"a {kind.__name__}") if holds_objects else own_text | attributes


def _is_known(value: Any) -> bool:
    is_model = hasattr(value, "__pydantic_fields_set__") or dataclasses.is_dataclass(value)
    return is_model or isinstance(value, Enum | Mapping)


def file_text(data: bytes) -> str:
    """A file's text. A file in a binary format, as nearly all with a zero byte are, is marked as unread."""
    if data.startswith(b"%PDF"):
        return unread("a PDF")
    return unread("a binary file") if b"\0" in data else data.decode(errors="replace")


def _is_data(value: Any) -> bool:
    """False for an object that holds other objects, as a connection or a client does."""
    if isinstance(value, dict):
        return all(map(_is_data, value.values()))
    return all(map(_is_data, value)) if isinstance(value, list | tuple) else isinstance(value, _SCALARS)


def _with_text_keys(value: Any, role: Role) -> Any:
    if isinstance(value, dict):
        entries = [
            (key if isinstance(key, str) else str(key), _with_text_keys(v, role)) for key, v in value.items()
        ]
        return dict(entries) if len(dict(entries)) == len(entries) else entries
    if isinstance(value, list | tuple):
        return [_with_text_keys(item, role) for item in value]
    return (
        value if isinstance(value, str | int | float | None) else _with_text_keys(_plain(value, role), role)
    )
