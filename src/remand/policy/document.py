"""A policy file as YAML or JSON: its data, and the line that each value stands on."""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.scalarbool import ScalarBoolean
from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString

from remand.errors import ConfigError

MAX_BYTES = 2_000_000
MAX_VALUES = 200_000
TOO_DEEP = "it is nested too deeply"

Location = tuple[str | int, ...]  # the keys and indexes that lead to a value

# Causes that the parser's own message hides.
_HINTS = {
    b":\xc2\xa0": "a colon has a no-break space after it, in place of a plain one",
    rb"(?m)^[ \t]*/[/*]": "a comment starts with #",
    rb"(?m)^ *\t+[-\w]": "indent with spaces, not tabs",
    rb"(?m)^```": "remove the Markdown fence around the policy",
}


class PolicyError(ConfigError):
    """A mistake in a policy. Its message starts with the file, and the line where there is one."""


def round_trip_yaml(list_indent: int = 2) -> YAML:
    """A reader and writer that keeps comments and quotes, and never folds a long line."""
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 100_000
    yaml.indent(mapping=2, sequence=list_indent + 2, offset=list_indent)
    return yaml


def join_surrogates(text: str) -> str:
    """JSON writes an emoji as two halves, and the YAML reader leaves them apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def load_document(path: Path) -> Any:
    """The file's YAML or JSON, with its comments and line numbers."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise PolicyError(f"{path}: the policy is past the limit of {MAX_BYTES:,} bytes")
    try:
        return round_trip_yaml().load(raw)
    except MarkedYAMLError as error:
        hint = next((f"; {hint}" for sign, hint in _HINTS.items() if re.search(sign, raw)), "")
        raise PolicyError(f"{path}:{error.problem_mark.line + 1}: {error.problem}{hint}") from None
    except RecursionError:
        raise PolicyError(f"{path}: {TOO_DEEP}") from None
    except Exception as error:  # the library raises all kinds on odd tags and keys
        raise PolicyError(f"{path}: {' '.join(str(error).split())}") from None


def key_in(given: object, valid: Iterable[str]) -> str | None:
    """The valid name that this spells, whatever its letter case and word separators."""
    spelling = _without_separators(str(given))
    return next((name for name in valid if _without_separators(name) == spelling), None)


@functools.lru_cache(maxsize=1024)
def _without_separators(name: str) -> str:
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name)).lower()


class Document:
    """One file. `data` holds only the types that JSON has."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._root = load_document(path)
        if not isinstance(self._root, dict):
            raise PolicyError(f"{path}: a policy is a mapping with `checks`; `remand init` writes one")
        self._values = 0
        try:
            self.data: dict[str, Any] = self._plain(self._root, ())
        except RecursionError:
            raise PolicyError(f"{path}: {TOO_DEEP}") from None

    def error(self, location: Location, reason: object, line_in_text: int | None = None) -> PolicyError:
        """`line_in_text` is the line at fault, from 1, within the text at that location."""
        return PolicyError(f"{self.path}:{self._line(location, line_in_text)}: {reason}")

    @contextlib.contextmanager
    def at(self, *location: str | int) -> Iterator[None]:
        """Put the file and line before any mistake that doesn't have its own yet."""
        try:
            yield
        except PolicyError:
            raise
        except ConfigError as error:
            raise self.error(location, error) from None

    def _line(self, location: Location, line_in_text: int | None) -> int:
        """A short form leaves steps of the location out, so a step that is not in the file is skipped."""
        line: int = self._root.lc.line
        node = self._root
        for step in location:
            holder, key = _find(node, step)
            if holder is not None:
                line = (holder.lc.data or {}).get(key, [holder.lc.line])[0]
                node = holder[key]
        if line_in_text and isinstance(node, LiteralScalarString | FoldedScalarString):
            line += line_in_text  # a block starts on the line after its key
        return line + 1

    def _plain(self, node: Any, location: Location) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:  # aliases can multiply a small file
            raise self.error(location, f"the policy is past the limit of {MAX_VALUES:,} values")
        if tag := getattr(getattr(node, "tag", None), "value", None):
            raise self.error(location, f"a policy holds plain data, not the tag {tag}")
        match node:
            case dict():
                return {str(key): self._plain(value, (*location, str(key))) for key, value in node.items()}
            case list():
                return [self._plain(item, (*location, index)) for index, item in enumerate(node)]
            case str() | datetime.date():
                return join_surrogates(str(node))
            case bool() | ScalarBoolean():
                return bool(node)
            case int():
                return int(node)
            case float():
                return float(node)
            case None:
                return None
        raise self.error(location, f"expected plain data, not {node!r}")


def _find(node: Any, step: str | int) -> tuple[Any, Any]:
    """The list or mapping that holds this step, and the step as it is written there."""
    if not hasattr(node, "lc"):
        return None, None
    if isinstance(step, int):
        return (node, step) if isinstance(node, list) and step < len(node) else (None, None)
    # A check's setting may stand beside its kind or under it.
    mappings = [node, *node.values()] if isinstance(node, dict) else []
    for mapping in mappings:
        if isinstance(mapping, dict):
            spellings = [key for key in mapping if key_in(key, [step])]
            if spellings:
                return mapping, step if step in spellings else spellings[0]
    return None, None
