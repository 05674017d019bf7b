"""Masking what failed: in an output, and in the texts that are about to go to the model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from remand.case import Case, SensitiveValue
from remand.checks.known_values import KnownValues
from remand.checks.masking import PLACEHOLDER
from remand.flow.structures import changed_within
from remand.text.json_text import replace_spans
from remand.text.spans import merged
from remand.verdict import Span, Verdict

DEFAULT_MASK = "[redacted]"


def masked(text: str, spans: Iterable[Span], mask: str) -> str:
    return replace_spans(text, ((span, mask) for span in merged(spans)))[0]


def redacted_output(case: Case, verdict: Verdict, mask: str, released: int) -> Case | None:
    """The case with its failing spans masked. None if there are none, or some were already released."""
    spans = merged(span for f in verdict.findings if f.outcome == "fail" for span in f.spans)
    if not spans or spans[0].start < released:
        return None
    text = masked(case.text, spans, mask)
    if isinstance(case.output, str):
        return case.replace(output=text)
    # JSON may lose types, fields and keys, so a structure changes in its spans alone or not at all.
    rebuild = getattr(case.output, "model_validate_json", json.loads)
    try:
        repaired = case.replace(output=rebuild(text))
        survives_json = rebuild(case.text) == case.output
    except ValueError:
        return None
    return repaired if survives_json and repaired.text == text else None


@dataclass
class _Round:
    spans: Mapping[str, Sequence[Span]]  # by the text that they lie in
    other_texts: frozenset[str]
    values: KnownValues | None
    mask: str

    def apply(self, text: str) -> str:
        spans = self._spans_in(text)
        if spans == [Span(0, len(text))]:
            return self.mask
        if self.values:
            spans += [span for span, _, _ in self.values.copies(text)]
        return masked(text, spans, self.mask) if spans else text

    def finds(self, text: str) -> bool:
        return self.apply(text) != text

    def _spans_in(self, text: str) -> list[Span]:
        if text in self.spans:
            return list(self.spans[text])
        if text in self.other_texts or not text.strip():
            return []
        # A message's text is its blocks on separate lines, so this may be one block of it.
        for whole in min((self._texts_by_line.get(line, {}) for line in text.split("\n")), key=len):
            offset = f"\n{whole}\n".find(f"\n{text}\n")
            if offset >= 0:
                spans = self.spans[whole]
                clipped = (Span(max(0, start - offset), min(len(text), end - offset)) for start, end in spans)
                return [span for span in clipped if span.start < span.end]
        return []

    @cached_property
    def _texts_by_line(self) -> dict[str, dict[str, None]]:
        texts: dict[str, dict[str, None]] = {}
        for whole in self.spans:
            for line in whole.split("\n"):
                texts.setdefault(line, {})[whole] = None
        return texts


@dataclass
class _NamingRound(_Round):
    """Gives each value its own placeholder."""

    names: Mapping[str, str]  # by the value, and by each of its spellings in `spans`

    def finds(self, text: str) -> bool:
        """A masked text may read just like one in which the placeholder was typed, so those don't count."""
        has_value = any(not PLACEHOLDER.fullmatch(text, *span) for span in self._spans_in(text))
        return has_value or bool(self.values and self.values.copies(text))

    def apply(self, text: str) -> str:
        found = [(span, "", text[span.start : span.end]) for span in self._spans_in(text)]
        found += self.values.copies(text, found) if self.values else []
        replacements, covered = [], 0
        for span, _, value in sorted(found, key=lambda match: (match[0].start, -match[0].end)):
            if span.end > covered:
                replacements.append(
                    (Span(max(span.start, covered), span.end), self.names.get(value, self.mask))
                )
                covered = span.end
        return replace_spans(text, replacements)[0] if replacements else text


class Redactions:
    """What has to change in a request before it goes to the model. Falsy if nothing has."""

    def __init__(self) -> None:
        self._rounds: list[_Round] = []
        self.sent: Case | None = None  # the masked request, where a caller sends less than its evidence

    def __bool__(self) -> bool:
        return bool(self._rounds)

    def plus(
        self, case: Case, spans: Mapping[str, Sequence[Span]], values: Sequence[SensitiveValue], mask: str
    ) -> Redactions:
        """These and more: spans in some texts of the case as it is now, and every copy of some values."""
        known = KnownValues(values) if values else None
        return self._with(_Round(spans, frozenset(case.every_text()), known, mask))

    def plus_names(
        self,
        case: Case,
        spans: Mapping[str, Sequence[Span]],
        values: Sequence[SensitiveValue],
        names: Mapping[str, str],
    ) -> Redactions:
        """`plus`, with a placeholder for each value and for each text of the spans."""
        known = KnownValues(values) if values else None
        return self._with(_NamingRound(spans, frozenset(case.every_text()), known, DEFAULT_MASK, names))

    def _with(self, more: _Round) -> Redactions:
        combined = Redactions()
        combined._rounds = [*self._rounds, more]
        return combined

    def apply(self, text: str) -> str:
        """What may be sent in place of a text of the request."""
        for each in self._rounds:
            text = each.apply(text)
        return text

    def are_missing_in(self, case: Case) -> bool:
        """Whether a masked request still holds a text that had to be masked."""
        return any(each.finds(text) for text in case.every_text() for each in self._rounds)

    def apply_within(self, value: Any) -> Any:
        """`apply`, for every text in lists, tuples and dicts. Any other object stays as it is."""
        return changed_within(value, self.apply)
