"""Changing the texts inside a function's arguments or its result."""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable
from typing import Any


def changed_within(value: Any, change: Callable[[str], str], *, in_objects: bool = False) -> Any:
    """The value with every text in its lists, tuples and dicts changed. The value itself is left alone.

    `in_objects` takes in the keys of dicts, and the fields of dataclasses and pydantic models.
    """
    if isinstance(value, str):
        changed = change(value)
        return value if changed == value else changed
    if in_objects and _has_fields(value):
        return _with_changed_fields(value, change)
    if type(value) not in (dict, list, tuple):
        return value
    old = list(value.values() if isinstance(value, dict) else value)
    new = [changed_within(item, change, in_objects=in_objects) for item in old]
    keys = list(value) if isinstance(value, dict) else []
    new_keys = changed_within(keys, change) if in_objects else keys
    # The caller may go on using its own list, so one with nothing to change is not copied.
    if new_keys is keys and all(map(operator.is_, new, old)):
        return value
    return dict(zip(new_keys, new, strict=True)) if isinstance(value, dict) else type(value)(new)


def _has_fields(value: Any) -> bool:
    return not isinstance(value, type) and (
        dataclasses.is_dataclass(value) or hasattr(value, "__pydantic_fields_set__")
    )


def _with_changed_fields(value: Any, change: Callable[[str], str]) -> Any:
    is_dataclass = dataclasses.is_dataclass(value)
    old = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)} if is_dataclass else dict(value)
    new = changed_within(old, change, in_objects=True)
    if new is old:
        return value
    if not is_dataclass:
        return value.model_copy(update={name: item for name, item in new.items() if item is not old[name]})
    changed = copy.copy(value)
    for name, item in new.items():
        object.__setattr__(changed, name, item)  # it may be frozen
    return changed
