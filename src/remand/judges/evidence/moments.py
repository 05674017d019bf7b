"""Dates and times of day, however they are written."""

from __future__ import annotations

import re
from typing import NamedTuple

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\b"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_HALF_OF_DAY = r" ?(?i:[ap]m\b|[ap]\.m\.)"
DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?(?!\d|[-.]\d)|\d\d?[-/.]\d\d?[-/.](?:\d{4}|\d\d)(?!\d|[-.]\d)"
    rf"|(?:{_MONTH}\.? {_DAY}\b(?![:.,]\d)|{_DAY}(?: of)? {_MONTH})(?:,? \d{{4}}\b)?"
)
TIME = (
    rf"\d\d?:\d\d(?::\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)?)?(?:{_HALF_OF_DAY})?"
    rf"|\d\d?(?:\.\d\d)?{_HALF_OF_DAY}"
)


class Moment(NamedTuple):
    """One reading of a date, as month and day, or of a time, as hour and minute."""

    is_date: bool
    large: int
    small: int
    year: int | None = None  # its last two digits


def dates(text: str) -> tuple[Moment, ...]:
    """Both orders of day and month, where the text leaves that open."""
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if name := re.search(_MONTH, text):
        year = numbers[1] % 100 if len(numbers) > 1 else None
        return (Moment(True, _MONTHS.index(name[0][:3].lower()) + 1, numbers[0], year),)
    first, second, third = numbers
    if first > 31:
        return (Moment(True, second, third, first % 100),)
    return Moment(True, first, second, third % 100), Moment(True, second, first, third % 100)


def times(text: str) -> tuple[Moment, ...]:
    """A bare "5:30" may be in the afternoon too."""
    hour, minute, *_ = [*map(int, re.findall(r"\d+", text)), 0]
    if half := re.search("[ap]", text.lower()):
        return (Moment(False, hour % 12 + 12 * (half[0] == "p"), minute),)
    hours = [hour, hour + 12] if hour < 8 and not text.startswith("0") else [hour]
    return tuple(Moment(False, one, minute) for one in hours)
