"""What the rules that search text share: reading their settings, and making a finding of their hits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from remand.case import Case, Part
from remand.checks.base import RuleCheck
from remand.errors import ConfigError
from remand.text.spans import merged
from remand.verdict import Finding, Span

T = TypeVar("T")

MAX_NAMED = 5  # things that one reason lists

_PLACES = {
    "output": "the output",
    "tools": "a tool call",
    "input": "the input",
    "context": "the context",
    "tool_specs": "a tool's definition",
}
_NO_PLACE = Span(0, 0)


@dataclass(frozen=True, kw_only=True)
class TextRule(RuleCheck):
    reads_separately = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.on, list):  # so that the rule can be hashed
            object.__setattr__(self, "on", tuple(self.on))

    def hits(self, case: Case, find: Callable[[str], Iterable[tuple[Span, T]]]) -> list[tuple[Part, Span, T]]:
        """What `find` finds in each text. A hit in an aside has no place in the output."""
        return [
            (part, span if part != "output" or text == case.text else _NO_PLACE, what)
            for part, text in self.texts(case)
            for span, what in find(text)
        ]

    def decide(self, case: Case, hits: list[tuple[Part, Span, str]], fault: str, clean: str) -> Finding:
        """`fault` is a sentence with room for the hits' labels, which must be safe to show."""
        if hits:
            labels = list(dict.fromkeys(label for _, _, label in hits))
            more = f" and {len(labels) - MAX_NAMED:,} more" if len(labels) > MAX_NAMED else ""
            places = " and ".join(dict.fromkeys(_PLACES[part] for part, _, _ in hits))
            reason = fault.format(where=places, what=", ".join(labels[:MAX_NAMED]) + more)
            return self.finding(0, reason, "rule", output_spans(hits))
        if self.images(case):
            return self.undecided("unsupported", f"{self.kind} reads text, and can't read an image.", "rule")
        return self.finding(100, clean, "rule")


def output_spans(hits: Iterable[tuple[Part, Span, Any]]) -> list[Span]:
    return merged(span for part, span, _ in hits if part == "output" and span.start < span.end)


def listed(value: Any) -> list[Any]:
    """A setting that may be one value or several. A set is sorted, so that a check's repr is stable."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return list(value)
    return [] if value is None else [value]


def listed_texts(value: Any, setting: str) -> tuple[str, ...]:
    """A setting's texts. YAML reads a name such as 711 as a number."""
    texts = listed(value)
    for text in texts:
        if type(text) is not int and not (isinstance(text, str) and text.strip()):
            hint = "" if isinstance(text, str) else "; in YAML, put it in quotes"
            raise ConfigError(f"each of `{setting}` must be a non-empty text, not {text!r}{hint}")
    return tuple(str(text).strip() for text in texts)
