"""Tool results and documents, which are often JSON or YAML, as records and as prose."""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from remand.judges.evidence.statements import LONGEST, Statement, plain_text, statements, words
from remand.text.fields import ESCAPED_BREAK, fields_as_lines
from remand.verdict import Span

MAX_YAML = 50_000  # characters; the parser is slow, and a longer text is read as prose
MAX_DEPTH = 20
LONGEST_NAME = 40  # characters in a value that may name a record

_YAML_START = re.compile(r"\s*(?:[\[{]|(?:- )?[\w-]+:\s)")
_YAML_ALIAS = re.compile(r"[\s\[{,]&\S")  # anchors and aliases can make a small text stand for a huge one


@functools.lru_cache(maxsize=64)  # an agent's results are read again at each of its turns
def records(text: str) -> list[str] | None:
    """A line for each object, led by what names the objects around it. None if the text is no structure."""
    structure = parsed(text)
    if not isinstance(structure, dict | list):
        return None
    lines = list(_record_lines(structure, (), 0))
    return [piece.text for line in lines for piece in _pieces(line)]


def prose(text: str) -> list[Statement]:
    """The sentences in a text of any format, without escapes. Their spans mean nothing."""
    return statements(fields_as_lines(text))


def _pieces(line: str) -> list[Statement]:
    line = plain_text(line)
    return statements(line) if len(line) > LONGEST else [Statement(line, Span(0, 0))]


@functools.lru_cache(maxsize=64)
def parsed(text: str) -> Any:
    """The JSON or YAML that the text is, or None."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    if len(text) > MAX_YAML or not _YAML_START.match(text) or _YAML_ALIAS.search(text):
        return None
    try:
        structure = YAML(typ="base").load(text)  # it builds only strings, lists and dicts
    except (YAMLError, RecursionError, TypeError):  # TypeError: a list as a key
        return None
    # Prose can pass for YAML, and then lose its "comments" and its repeated "keys".
    is_whole = set(words(ESCAPED_BREAK.sub(" ", text))) <= set(words(ESCAPED_BREAK.sub(" ", str(structure))))
    return structure if is_whole else None


def _record_lines(node: Any, path: tuple[str, ...], depth: int) -> Iterator[str]:
    if depth > MAX_DEPTH or not isinstance(node, dict | list):
        yield ", ".join([*path, _field("", node)])
    elif isinstance(node, list):
        for item in node:
            yield from _record_lines(item, path, depth + 1)
    else:
        fields = {key: value for key, value in node.items() if _is_flat(value)}
        own = [_field(key, value) for key, value in fields.items()]
        if own:
            yield ", ".join([*path, *own])
        # By custom the first field names an object, and so tells whose the objects inside it are.
        name = itertools.islice((field for field in own if len(field) <= LONGEST_NAME), 1)
        path = (*path, *name)
        for key in [key for key in node if key not in fields]:
            is_identifier = any(map(str.isdigit, str(key)))
            yield from _record_lines(
                node[key], (*path, str(key) if is_identifier else _label(key))[-4:], depth + 1
            )


def _is_flat(value: Any) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return not any(isinstance(member, dict | list) for member in members)


def _field(key: str, value: Any) -> str:
    if isinstance(value, dict):
        shown = f"({', '.join(_field(*item) for item in value.items())})"
    elif isinstance(value, list):
        shown = ", ".join(map(str, value)) or "none"
    else:
        shown = str(value)
    return f"{_label(key)}: {shown}" if key else shown


def _label(key: str) -> str:
    return str(key).replace("_", " ")
