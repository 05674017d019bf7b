"""Finding a sensitive value again where nothing beside it says what it is."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from remand.case import SensitiveValue
from remand.text.normalize import Table, fold_character
from remand.text.search import search
from remand.text.spans import BLANK, blanked
from remand.text.views import Hit, View
from remand.verdict import Span

Match = tuple[Span, str, str]  # where, its kind, and its value in one spelling

MIN_LENGTH = 6  # a shorter value turns up by chance


def _letters_and_digits(character: str) -> str:
    return "".join(filter(str.isalnum, fold_character(character).casefold()))


# Without letter case, spacing or punctuation, two spellings of a value are the same.
_BARE = Table(_letters_and_digits)
_WIDE_GAP = re.compile(r"[\W_]{4}|[,;]")


def values_in(text: str, matches: Iterable[Match]) -> list[SensitiveValue]:
    return [SensitiveValue(kind, value, text[start:end]) for (start, end), kind, value in matches]


class KnownValues:
    """Finds any number of values in one pass, however they are spaced or escaped."""

    def __init__(self, values: Iterable[SensitiveValue]) -> None:
        from ahocorasick_rs import AhoCorasick, Implementation

        by_spelling = {spelling: value for value in values for spelling in _spellings(value)}
        self._values = list(by_spelling.values())
        self._automaton = AhoCorasick(
            list(by_spelling), store_patterns=False, implementation=Implementation.NoncontiguousNFA
        )

    def copies(self, text: str, found: Iterable[Match] = ()) -> list[Match]:
        """Where the text holds one of the values, apart from the places that are `found` already."""
        if not self._values or len(text) < MIN_LENGTH:
            return []
        rest = blanked(text, (span for span, _, _ in found))  # most hits would be those, and cost time
        return [(span, known.kind, known.value) for span, known in search(rest, self._find)]

    def within(self, texts: Iterable[str]) -> dict[SensitiveValue, None]:
        """The values that these texts hold, in order."""
        if not self._values:
            return {}
        return dict.fromkeys(known for text in texts for _, known in search(text, self._find))

    def _find(self, view: View) -> Iterator[Hit[SensitiveValue]]:
        bare = view.translated(_BARE)
        for index, start, end in self._automaton.find_matches_as_indexes(bare.text, overlapping=True):
            known = self._values[index]
            span = Span(start, end) if bare is view else bare.in_source(start, end)
            if BLANK in view.text[span.start : span.end]:
                continue
            if known.kind == "secret":
                yield *view.original(*_with_outer_marks(view.text, span, known.value)), known
            elif _stands_alone(view.text, span, known.kind):
                yield *view.original(*span), known


def _spellings(known: SensitiveValue) -> list[str]:
    spellings = [known.value]
    if known.kind == "phone":  # it may come back without its country code
        spellings += [known.written, known.value[-10:], known.value[-9:]]
    bare = (spelling.translate(_BARE) for spelling in spellings)
    return [spelling for spelling in bare if len(spelling) >= MIN_LENGTH]


def _with_outer_marks(text: str, span: Span, secret: str) -> Span:
    """A password may begin or end with punctuation, which the search leaves out."""
    start = text.find(secret, max(0, span.end - len(secret)), span.start + len(secret))
    return span if start < 0 else Span(start, start + len(secret))


def _stands_alone(text: str, span: Span, kind: str) -> bool:
    """Not a chance run across a list or inside a longer number. A whole phone number may follow a code."""
    digit_after = text[span.end : span.end + 1].isdigit()
    may_have_a_prefix = kind == "phone" and sum(map(str.isdigit, text[span.start : span.end])) >= 9
    digit_before = not may_have_a_prefix and text[span.start - 1 : span.start].isdigit()
    in_a_longer_number = (digit_after and text[span.end - 1].isdigit()) or (
        digit_before and text[span.start].isdigit()
    )
    return not in_a_longer_number and not _WIDE_GAP.search(text, *span)
