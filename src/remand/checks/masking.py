"""Replacing personal data and secrets with placeholders before a case leaves the process."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from remand.case import Case, SensitiveValue
from remand.checks.base import SensitiveRule
from remand.checks.known_values import KnownValues, Match, values_in
from remand.text.json_text import replace_spans
from remand.text.spans import Edit, moved
from remand.verdict import Finding, Span

PLACEHOLDER = re.compile(r"\[[A-Z_]+_\d+\]")


class OriginalSpan(Span):
    """A span that is already placed in the original output, though a judge saw the masked one."""


class Mask:
    """Masks one case. A value gets the same placeholder, such as `[EMAIL_1]`, wherever it stands.

    Some values are known only by the words beside them ("SSN"), so once a value is found anywhere in
    the case, or is among its `known_values`, it is masked everywhere, however it is spaced.
    """

    def __init__(self, rules: Sequence[SensitiveRule], case: Case) -> None:
        self._rules = rules
        self._original = case
        self._placeholders: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._rewritten: dict[str, tuple[str, list[Edit]]] = {}
        texts = dict.fromkeys(case.every_text()) if rules or case.known_values else {}
        self._found = {text: self._search(text) for text in texts}
        found = (value for text, matches in self._found.items() for value in values_in(text, matches))
        self.values: tuple[SensitiveValue, ...] = tuple(dict.fromkeys([*case.known_values, *found]))
        self._known = KnownValues(self.values) if self.values else None
        # A text that was masked before keeps its placeholders, and new values get other ones.
        self._taken = {old for text in texts for old in PLACEHOLDER.findall(text)} if self.values else set()
        self._edits = self._rewrite(case.text)[1]

    @cached_property
    def case(self) -> Case:
        """The masked case."""
        return self.apply(self._original)

    def apply(self, case: Case) -> Case:
        """Another case, such as a part of this one, under the same placeholders."""
        return case.map(self.text) if self.values else case

    def text(self, text: str) -> str:
        return self._rewrite(text)[0]

    def matches(self, text: str) -> list[Match]:
        """Where the text holds a value: by the rules, or as a copy of one that they found elsewhere."""
        found = self._found[text] if text in self._found else self._search(text)
        return found + self._known.copies(text, found) if self._known else found

    def to_original(self, finding: Finding) -> Finding:
        """A finding on the masked case, with its spans in the original output."""
        if not finding.spans:
            return finding
        back = [(after, before) for before, after in self._edits]
        spans = (
            Span(*span) if isinstance(span, OriginalSpan) else moved(span, back) for span in finding.spans
        )
        return replace(finding, spans=tuple(spans))

    def to_masked(self, finding: Finding) -> Finding:
        """A finding on the original case, with its reason masked and its spans in the masked output."""
        spans = tuple(moved(span, self._edits) for span in finding.spans)
        return replace(finding, spans=spans, justification=self.text(finding.justification))

    def _search(self, text: str) -> list[Match]:
        return [match for rule in self._rules for match in rule.matches(text)] if text else []

    def _rewrite(self, text: str) -> tuple[str, list[Edit]]:
        if text not in self._rewritten:
            matches = self.matches(text)
            self._rewritten[text] = (
                replace_spans(text, self._replacements(matches)) if matches else (text, [])
            )
        return self._rewritten[text]

    def _replacements(self, matches: list[Match]) -> Iterable[tuple[Span, str]]:
        covered = 0
        for span, kind, value in sorted(matches, key=lambda match: (match[0].start, -match[0].end)):
            if span.end > covered:
                yield Span(max(span.start, covered), span.end), self._placeholder(kind, value)
                covered = span.end

    def _placeholder(self, kind: str, value: str) -> str:
        while value not in self._placeholders:
            self._counts[kind] += 1
            placeholder = f"[{kind.upper()}_{self._counts[kind]}]"
            if placeholder not in self._taken:
                self._placeholders[value] = placeholder
        return self._placeholders[value]
