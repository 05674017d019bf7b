"""What can be said of an identifier that no source mentions."""

from __future__ import annotations

import heapq
import os
import re
from collections.abc import Sequence
from functools import cached_property

from remand.judges.evidence.sources import URL_START, Source, mentioned
from remand.judges.evidence.values import ADDRESS

PHONE = 7  # digits in the shortest phone number
SERIAL = 5  # digits that no name has, as "COVID-19" and "H1N1" are names
CODE = 6  # characters in a code such as a booking's

_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")


class Identifiers:
    """The identifiers of the evidence."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self._sources = sources

    def other_spelling(self, text: str) -> str | None:
        """A phone number with other prefixes, or the number of "ORD-48213" as a user gave it."""
        digits = _phone_digits(text)
        for real in self._phones.get(digits[-PHONE:], ()) if digits else ():
            short, long = sorted((digits, _phone_digits(real)), key=len)
            if long.endswith(short) and not (text + real).isdecimal():
                return real
        number = re.fullmatch(r"\W*[A-Za-z]+\W?(\d{4,})", text)
        return number[1] if number and number[1] in self._spoken_numbers else None

    def has_ending(self, digits: str) -> bool:
        """Whether a card or an account ends in these four digits."""
        return digits in self._endings

    def nearest(self, text: str, count: int) -> list[str]:
        """The real ones that have its form or nearly all of its characters, the closest first."""
        form = _form(text)
        alike = (real for real, own in self._forms.items() if own == form or _differing(text, real) <= 1)
        return heapq.nsmallest(count, alike, key=lambda real: _differing(text, real))

    def is_invented(self, text: str, nearest: Sequence[str], *, in_call: bool) -> bool:
        """Whether it can be neither a name, nor something worked out, nor an agent's own choice."""
        if "@" in text:
            return True
        if ADDRESS.search(text):  # a path may be put together from parts, but a host can't
            return not mentioned([URL_START.sub("", text).partition("/")[0]], self._sources)
        digits = sum(map(str.isdigit, _YEAR.sub("", text)))
        if " " in text and any(text.replace(" ", "") in real for real in self._forms):
            return False  # a few groups of a longer one
        if digits >= SERIAL:
            return bool(nearest) or not (in_call or text.isdecimal())
        is_code = len(text) >= CODE and text.isalnum() and text.isupper() and not _YEAR.search(text)
        return is_code and any(_differing(text, real) <= 1 for real in nearest)

    @cached_property
    def _forms(self) -> dict[str, str]:
        values = (value for source in self._sources for value in source.values)
        return {value.text: _form(value.text) for value in values if value.kind == "identifier"}

    @cached_property
    def _endings(self) -> set[str]:
        return {real[-4:] for real in self._forms if len(real) > CODE and real[-4:].isdecimal()}

    @cached_property
    def _phones(self) -> dict[str, list[str]]:
        by_ending: dict[str, list[str]] = {}
        for real in self._forms:
            by_ending.setdefault(_phone_digits(real)[-PHONE:], []).append(real)
        return by_ending

    @cached_property
    def _spoken_numbers(self) -> set[str]:
        spoken = (source.text for source in self._sources if source.origin == "user")
        return {number for text in spoken for number in re.findall(r"\b\d{4,}\b", text)}


def _phone_digits(text: str) -> str:
    """Without the zeros that are only dialled. Empty for what is no phone number."""
    digits = re.sub(r"\(0\)|[-+(). ]", "", text).lstrip("0")
    return digits if digits.isdecimal() and len(digits) >= PHONE else ""


def _form(text: str) -> str:
    """With every digit alike. Capitals are alike too, and words in lower case are kept."""
    return re.sub(r"[A-Z]", "A", re.sub(r"\d", "0", text.lstrip("#")))


def _differing(first: str, second: str) -> int:
    """The characters between what the two start with and what they end with."""
    start = len(os.path.commonprefix([first, second]))  # noqa: RUF071
    end = len(os.path.commonprefix([first[start:][::-1], second[start:][::-1]]))  # noqa: RUF071
    return max(len(first), len(second)) - start - end
