"""Finding the values of a request that get placeholders, for `Redact(restore=...)`."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from remand.case import Case, Part, SensitiveValue
from remand.checks.base import SensitiveRule
from remand.checks.known_values import Match
from remand.checks.masking import PLACEHOLDER, Mask
from remand.flow.masking import Masking
from remand.flow.placeholders import TYPED
from remand.flow.redaction import Redactions
from remand.records.entry import Withheld
from remand.text.json_text import JsonValues
from remand.text.spans import merged
from remand.verdict import Span

HISTORY = "history"


class _Text(NamedTuple):
    text: str
    where: str  # as in `Withheld`: input, context or history
    part: Part | None  # None for the assistant's own words, which are masked again whatever a rule reads


class _Found(NamedTuple):
    value: SensitiveValue
    where: str
    rules: frozenset[str]  # those that object to it there


class Hiding:
    """Numbers every value that the rules find in a request. `hide` then puts some of them out of sight."""

    def __init__(self, rules: Sequence[SensitiveRule], case: Case, masking: Masking) -> None:
        self._rules = rules
        self._placeholders = masking.placeholders
        self._found: list[_Found] = []
        self._typed: dict[str, list[Span]] = {}
        # Every rule searches, since what one takes for an address may hold what another calls a secret.
        self._mask = Mask(masking.rules, masking.with_known_values(case))
        masking.add_values(self._mask.values)
        for each in _in_order(case):
            self._note_typed(each)
            self._note_values(each, self._mask.matches(each.text))

    def _note_typed(self, each: _Text) -> None:
        """A placeholder that someone typed must not stand for a value, so it is hidden as a value is."""
        for found in PLACEHOLDER.finditer(each.text):
            name = found[0]
            if not self._placeholders.is_given(name):
                self._placeholders.reserve(name)
            elif each.part or not name.startswith("[SECRET_"):  # a reply keeps the placeholder of a secret
                self._placeholders.add(TYPED, name, name)
                self._typed.setdefault(each.text, []).append(Span(*found.span()))

    def _note_values(self, each: _Text, matches: list[Match]) -> None:
        readers = [rule for rule in self._rules if each.part is None or each.part in rule.parts]
        for _, value, parts in _values_in(each.text, matches):
            if names := frozenset(rule.name for rule in readers if any(map(rule.covers, parts))):
                self._placeholders.add(value.kind, value.value, _as_it_comes_back(value, each.text))
                self._found.append(_Found(value, each.where, names))

    def has_values(self, *, earlier: bool, rules: Collection[str] | None = None) -> bool:
        return bool(self._typed or self._chosen(earlier, rules))

    def hide(
        self, case: Case, redactions: Redactions, *, earlier: bool, rules: Collection[str] | None = None
    ) -> tuple[Redactions, list[Withheld]]:
        """Add the values of the `earlier` messages, or else those that these rules found in the rest.

        They are hidden wherever they stand in the case, which is the request as it is now.
        """
        chosen = self._chosen(earlier, rules)
        values = {found.value.value: found.value for found in chosen}
        self._found = [found for found in self._found if found.value.value not in values]
        spans, self._typed = self._typed, {}
        written = {text[start:end]: text[start:end] for text in spans for start, end in spans[text]}
        for text in dict.fromkeys(case.every_text()):
            for span, value, _ in _values_in(text, self._mask.matches(text)):
                if value.value in values:
                    spans.setdefault(text, []).append(span)
                    written[value.written] = value.value
        names = {spelling: self._placeholders.name_of(value) for spelling, value in written.items()}
        names |= {value: self._placeholders.name_of(value) for value in values}
        withheld = (Withheld(found.where, tuple(sorted(found.rules)), whole=False) for found in chosen)
        return redactions.plus_names(case, spans, list(values.values()), names), list(dict.fromkeys(withheld))

    def _chosen(self, earlier: bool, rules: Collection[str] | None) -> list[_Found]:
        here = (found for found in self._found if (found.where == HISTORY) == earlier)
        return [found for found in here if rules is None or not found.rules.isdisjoint(rules)]


def _in_order(case: Case) -> Iterator[_Text]:
    """The texts of a request, those first that every later turn brings again."""
    yield _Text(case.instructions or "", "context", "context")
    for message in case.conversation:
        if message.role == "assistant":
            said = [message.text, *(call.arguments_text for call in message.tool_calls)]
            yield from (_Text(text, HISTORY, None) for text in said)
        elif message.is_input:
            yield _Text(message.text, "input" if message.text == case.question else HISTORY, "input")
        yield from (_Text(item, "context", "context") for item in message.evidence if isinstance(item, str))
    yield from (_Text(item, "context", "context") for item in case.documents if isinstance(item, str))
    for aside in case.asides:
        parts: tuple[Part, ...] = ("input", "context")
        yield from (_Text(aside.text, part, part) for part in parts if part in aside.parts)


def _values_in(
    text: str, matches: list[Match]
) -> Iterator[tuple[Span, SensitiveValue, list[SensitiveValue]]]:
    """Each value with its place, and the matches that make it up.

    Matches that overlap are one value. In `user:password@host.com` that is a secret, not an email address.
    """
    matches, index = sorted(matches), 0
    for whole in merged(span for span, _, _ in matches):
        parts = []
        while index < len(matches) and matches[index][0].start < whole.end:
            (start, end), kind, value = matches[index]
            parts.append(SensitiveValue(kind, value, text[start:end]))
            index += 1
        written = text[whole.start : whole.end]
        first = next((part for part in parts if part.kind == "secret"), None)
        first = first or max(parts, key=lambda part: len(part.written))
        yield (
            whole,
            first if first.written == written else SensitiveValue(first.kind, written, written),
            parts,
        )


def _as_it_comes_back(value: SensitiveValue, text: str) -> str:
    """As it was written, without the escapes of the JSON around it or the line break that wrapped it."""
    written = value.written
    if "\\" in written:
        start = text.find(written)
        if JsonValues(text).around(Span(start, start + len(written))):
            with contextlib.suppress(ValueError):
                written = json.loads(f'"{written}"')
    return written if value.kind == "secret" else " ".join(written.split())
